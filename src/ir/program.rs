//! Elementwise expressions with any number of inputs and outputs.

use std::cell::RefCell;

use smallvec::SmallVec;

use super::{DType, Scalar};

macro_rules! scalar_functions {
    ($($func:ident $name:literal,)*) => {
        /// A scalar function that each back end implements: `cpu/scalar.rs`, `gpu/wgsl/scalar/`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Func {
            $($func,)*
        }

        impl Func {
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$func => $name,)*
                }
            }
        }
    };
}

scalar_functions! {
    Neg "neg",
    Abs "abs",
    Sign "sign",
    Floor "floor",
    Ceil "ceil",
    Round "round",
    Trunc "trunc",
    Exp "exp",
    Expm1 "expm1",
    Log "log",
    Log1p "log1p",
    Log2 "log2",
    Log10 "log10",
    Sqrt "sqrt",
    Rsqrt "rsqrt",
    Sin "sin",
    Cos "cos",
    Tan "tan",
    Asin "asin",
    Acos "acos",
    Atan "atan",
    Sinh "sinh",
    Cosh "cosh",
    Tanh "tanh",
    Asinh "asinh",
    Acosh "acosh",
    Atanh "atanh",
    Erf "erf",
    Erfc "erfc",
    Lgamma "lgamma",
    Sigmoid "sigmoid",
    Relu "relu",
    Silu "silu",
    SiluSlope "silu_slope",
    Gelu "gelu",
    GeluSlope "gelu_slope",
    Add "add",
    Sub "sub",
    Mul "mul",
    Div "div",
    Fmod "fmod",
    Pow "pow",
    Atan2 "atan2",
    Polygamma "polygamma",
    And "and",
    Or "or",
    Xor "xor",
    Maximum "maximum",
    Minimum "minimum",
    Eq "eq",
    Ne "ne",
    Lt "lt",
    Le "le",
    Where "where",
}

impl Func {
    pub const fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }
}

/// Arguments name earlier instructions by position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Input(usize),
    /// Part of the program, so a value that may change between steps must be an input instead.
    Literal(Scalar),
    /// Reads an input that has one axis more than the outputs, at an i32 position along it.
    Gather {
        table: usize,
        position: usize,
    },
    Cast(usize),
    /// The last argument's dtype selects the function's variant.
    Call(Func, SmallVec<[usize; 3]>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instruction {
    pub op: Op,
    pub dtype: DType,
}

/// Straight-line code, run once for each position of the outputs.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub instructions: Vec<Instruction>,
    pub outputs: SmallVec<[usize; 3]>,
}

impl Program {
    /// Records what `body` computes from inputs of the given dtypes.
    pub fn trace<const OUTPUTS: usize>(
        inputs: impl IntoIterator<Item = DType>,
        body: impl for<'a> FnOnce(&[Expr<'a>]) -> [Expr<'a>; OUTPUTS],
    ) -> Self {
        let code = RefCell::new(Vec::new());
        let input = |(index, dtype)| Expr::emit(&code, Op::Input(index), dtype);
        let outputs = {
            let inputs: SmallVec<[Expr; 12]> = inputs.into_iter().enumerate().map(input).collect();
            body(&inputs).iter().map(|output| output.position).collect()
        };
        Self { instructions: code.into_inner(), outputs }
    }

    /// Reads a table of `dtype`, input 1, at the positions that input 0 holds.
    pub fn gather(dtype: DType) -> Self {
        let instructions = vec![
            Instruction { op: Op::Input(0), dtype: DType::I32 },
            Instruction { op: Op::Gather { table: 1, position: 0 }, dtype },
        ];
        Self { instructions, outputs: [1].into_iter().collect() }
    }

    pub fn output_dtypes(&self) -> impl Iterator<Item = DType> {
        self.outputs.iter().map(|&output| self.instructions[output].dtype)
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
