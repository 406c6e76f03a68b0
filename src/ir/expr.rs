//! Writing a program as Rust expressions.

use std::cell::RefCell;

use smallvec::SmallVec;

use super::{DType, Func, Instruction, Op, Program, Scalar};

impl Program {
    /// Records what `body` computes from inputs of the given dtypes.
    pub fn trace<const OUTPUTS: usize>(
        inputs: impl IntoIterator<Item = DType>,
        body: impl for<'a> FnOnce(&[Expr<'a>]) -> [Expr<'a>; OUTPUTS],
    ) -> Self {
        let code = RefCell::new(Vec::with_capacity(4));
        let input = |(index, dtype)| Expr::emit(&code, Op::Input(index), dtype);
        let outputs = {
            let inputs: SmallVec<[Expr; 12]> = inputs.into_iter().enumerate().map(input).collect();
            body(&inputs).iter().map(|output| output.position).collect()
        };
        Self::new(code.into_inner(), outputs)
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
        let dtype = if func.is_comparison() { DType::Bool } else { last.dtype };
        Self::emit(last.code, Op::Call(func, arguments.iter().map(|a| a.position).collect()), dtype)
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
            self
        } else {
            Self::emit(self.code, Op::Cast(self.position), dtype)
        }
    }

    /// The value in its register type.
    pub fn widened(self) -> Self {
        self.cast(self.dtype.register())
    }

    pub fn cast_like(self, other: Self) -> Self {
        self.cast(other.dtype)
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
