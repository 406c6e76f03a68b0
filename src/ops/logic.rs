//! Comparisons, and choosing by them.

use super::Operand;
use super::elementwise::{A, FLAT, Partial, elementwise};
use super::operand::{broadcast, promote};
use crate::ir::{Func, Kind};
use crate::{DType, Tensor};

macro_rules! comparisons {
    ($($name:ident $symbol:literal => |$a:ident, $b:ident| $func:ident $arguments:tt;)*) => {
        impl Tensor {$(
            #[doc = concat!("`self ", $symbol, " other` for each pair, as bools.")]
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Self {
                let [$a, $b] = &self.paired(stringify!($name), other, Kind::Bool);
                elementwise(Func::$func, $arguments, [FLAT; 2])
            }
        )*}
    };
}

comparisons! {
    eq "==" => |a, b| Eq [a, b];
    ne "!=" => |a, b| Ne [a, b];
    lt "<" => |a, b| Lt [a, b];
    le "<=" => |a, b| Le [a, b];
    gt ">" => |a, b| Lt [b, a];
    ge ">=" => |a, b| Le [b, a];
}

impl Tensor {
    /// `then` where this bool tensor holds, else `otherwise`: `torch.where(self, then, otherwise)`.
    #[track_caller]
    pub fn where_(&self, then: impl Operand, otherwise: impl Operand) -> Self {
        assert!(
            self.dtype() == DType::Bool,
            "where_: the condition comes first and must be bool, but is {self:?}"
        );
        let [then, otherwise] =
            promote("where_", [then.value(), otherwise.value()], Kind::Bool, self);
        broadcast("where_", self.shape(), &broadcast("where_", then.shape(), otherwise.shape()));
        let partials = [
            FLAT,
            Partial(A, |g, v| v.input(0).where_(g, 0)),
            Partial(A, |g, v| v.input(0).where_(0, g)),
        ];
        elementwise(Func::Where, [self, &then, &otherwise], partials)
    }
}
