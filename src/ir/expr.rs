//! Writing a program as Rust expressions.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use smallvec::SmallVec;

use super::{DType, Func, Instruction, Op, Program, Scalar};

impl Program {
    /// Records what `body` computes from inputs of the given dtypes.
    pub fn trace<const INPUTS: usize, const OUTPUTS: usize>(
        inputs: [DType; INPUTS],
        body: impl for<'a> FnOnce([Expr<'a>; INPUTS]) -> [Expr<'a>; OUTPUTS],
    ) -> Arc<Self> {
        thread_local! {
            static SPARE: Cell<Vec<Instruction>> = const { Cell::new(Vec::new()) };
        }
        let code = RefCell::new(SPARE.try_with(Cell::take).unwrap_or_default());
        let inputs = std::array::from_fn(|i| Expr::emit(&code, Op::Input(i), inputs[i]));
        let outputs = body(inputs).map(|output| output.position);
        let mut instructions = code.into_inner();
        let program = Self::shared(&instructions, &outputs);
        instructions.clear();
        _ = SPARE.try_with(|spare| spare.set(instructions));
        program
    }
}

/// A value inside [`Program::trace`].
#[derive(Clone, Copy)]
pub(crate) struct Expr<'a> {
    code: &'a RefCell<Vec<Instruction>>,
    position: usize,
    dtype: DType,
}

impl<'a> Expr<'a> {
    fn emit(code: &'a RefCell<Vec<Instruction>>, op: Op, dtype: DType) -> Self {
        let mut instructions = code.borrow_mut();
        instructions.push(Instruction { op, dtype });
        Self { code, position: instructions.len() - 1, dtype }
    }

    pub fn call(func: Func, arguments: &[Self]) -> Self {
        let last = arguments[arguments.len() - 1];
        let dtype = match func {
            Func::SortKey => DType::I32,
            _ if func.is_comparison() => DType::Bool,
            _ => last.dtype,
        };
        let mut positions = SmallVec::new();
        arguments.iter().for_each(|argument| positions.push(argument.position));
        Self::emit(last.code, Op::Call(func, positions), dtype)
    }

    pub fn apply(self, func: Func) -> Self {
        Self::call(func, &[self])
    }

    pub fn with(self, func: Func, other: Self) -> Self {
        Self::call(func, &[self, other])
    }

    /// `then` where this condition holds, else `otherwise`.
    pub fn select(self, then: Self, otherwise: Self) -> Self {
        Self::call(Func::Where, &[self, then, otherwise])
    }

    /// A literal of this value's dtype.
    pub fn literal(self, value: impl Into<Scalar>) -> Self {
        Self::emit(self.code, Op::Literal(value.into().cast(self.dtype)), self.dtype)
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn is(self, comparison: Func, value: impl Into<Scalar>) -> Self {
        self.with(comparison, self.literal(value))
    }

    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self;
        }
        Self::emit(self.code, Op::Cast(self.position), dtype)
    }

    /// The value in its register type.
    pub fn widened(self) -> Self {
        self.cast(self.dtype.register())
    }

    pub fn cast_like(self, other: Self) -> Self {
        self.cast(other.dtype)
    }

    /// This gradient of an activation's `output`, as that of its input.
    pub fn through_relu(self, output: Self) -> Self {
        output.is(Func::Le, 0).select(self.literal(0), self)
    }

    pub fn through_sigmoid(self, output: Self) -> Self {
        self * output * (output.literal(1) - output)
    }

    pub fn through_tanh(self, output: Self) -> Self {
        self * (output.literal(1) - output * output)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for Expr<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.with(Func::$operator, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl std::ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Func::Neg)
    }
}
