//! The scalar functions that programs call.

use super::DType;

macro_rules! scalar_functions {
    ($($func:ident $name:literal,)*) => {
        /// A scalar function that each back end implements: `cpu/scalar.rs`, `gpu/shader/scalar/`.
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
    Erfcx "erfcx", Erfinv "erfinv", Ndtri "ndtri",
    I0e "i0e", I1e "i1e", K0e "k0e", K1e "k1e", J0 "j0", J1 "j1", Y0 "y0", Y1 "y1",
    LogGammaDraw "log_gamma_draw", PoissonDraw "poisson_draw",
    Sigmoid "sigmoid",
    Relu "relu",
    Silu "silu",
    SiluDerivative "silu_derivative",
    Gelu "gelu",
    GeluDerivative "gelu_derivative",
    SortKey "sort_key",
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
    ShiftLeft "shift_left", ShiftRight "shift_right",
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

    /// Whether it makes a random value of an i64 key, and of a float that is the distribution's parameter.
    pub const fn is_draw(self) -> bool {
        matches!(self, Self::LogGammaDraw | Self::PoissonDraw)
    }

    /// Roughly its work on values of `dtype`, where an addition is 1. It is never less than the
    /// passes of the function's loops, so a cap on cost keeps a shader within lavapipe's loop limit.
    pub fn cost(self, dtype: DType) -> usize {
        use Func::*;
        match self {
            Div | Fmod | Pow if !dtype.is_float() => 72,
            Neg | Abs | Sign | Floor | Ceil | Round | Trunc | Relu | Add | Sub | Mul | And | Or
            | Xor | ShiftLeft | ShiftRight | Maximum | Minimum | Eq | Ne | Lt | Le | Where => 1,
            Div | Sqrt | Rsqrt | SortKey => 3,
            Exp | Expm1 | Log | Log1p | Tanh | Sigmoid | Silu | SiluDerivative => 6,
            Log2 | Log10 | Sin | Cos | Asin | Acos | Atan | Atan2 | Sinh | Cosh | Asinh | Acosh
            | Atanh | Erf | Erfc | Gelu | GeluDerivative | Pow => 12,
            Erfcx | Erfinv | Ndtri | I0e | I1e | K0e | K1e => 24,
            Tan | Lgamma | Fmod | J0 | J1 | Y0 | Y1 => 36,
            Polygamma | LogGammaDraw | PoissonDraw => 128,
        }
    }
}
