//! Tensors and numbers as operands, and PyTorch's promotion of their dtypes.

use num_complex::Complex;

use super::checks::expect_countable;
use crate::ir::{Dims, Kind, Scalar, broadcast_shapes};
use crate::{Buffer, DType, Param, Tensor};

/// A Rust number or `bool`. Only its kind counts in promotion: `0.5f64` leaves a tensor f32.
pub trait Number: sealed::Number {}

/// The other side of an elementwise op: a [`Tensor`], a `&Tensor`, a `&`[`Param`], a `&`[`Buffer`], a [`Number`]
/// or a [`Complex`] one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a tensor nor a number",
    note = "a `Param` or a `Buffer` must be borrowed, and a `Result` gives its tensor by `?`"
)]
pub trait Operand: sealed::Operand {}

pub(crate) use sealed::Value;

mod sealed {
    use super::{Kind, Scalar, Tensor};

    pub enum Value {
        Tensor(Tensor),
        Number(Scalar, Kind),
        Complex([f64; 2]),
    }

    pub trait Number: Copy {
        const KIND: Kind;

        fn scalar(self) -> Scalar;
    }

    pub trait Operand {
        fn value(self) -> Value;
    }
}

macro_rules! numbers {
    ($($kind:ident: $($number:ty),* => |$x:ident| $scalar:expr;)*) => {$($(
        impl Number for $number {}

        impl sealed::Number for $number {
            const KIND: Kind = Kind::$kind;

            fn scalar(self) -> Scalar {
                let $x = self;
                $scalar
            }
        }
    )*)*};
}

numbers! {
    Float: f32 => |x| Scalar::Float(x.into());
    Float: f64 => |x| Scalar::Float(x);
    Int: u8, i32, u32 => |x| Scalar::Int(x.into());
    Int: i64 => |x| Scalar::Int(x);
    Int: usize => |x| i64::try_from(x).map_or(Scalar::Float(x as f64), Scalar::Int);
    Bool: bool => |x| Scalar::Int(x.into());
}

#[diagnostic::do_not_recommend]
impl<N: Number> Operand for N {}
impl Operand for Tensor {}
impl Operand for &Tensor {}
impl Operand for &Param {}
impl Operand for &Buffer {}
impl<T: Number> Operand for Complex<T> {}

impl<N: Number> sealed::Operand for N {
    fn value(self) -> Value {
        Value::Number(self.scalar(), N::KIND)
    }
}

impl<T: Number> sealed::Operand for Complex<T> {
    fn value(self) -> Value {
        Value::Complex([self.re, self.im].map(|part| part.scalar().to_f64()))
    }
}

impl sealed::Operand for Tensor {
    fn value(self) -> Value {
        Value::Tensor(self)
    }
}

impl sealed::Operand for &Tensor {
    fn value(self) -> Value {
        Value::Tensor(self.clone())
    }
}

impl sealed::Operand for &Param {
    fn value(self) -> Value {
        Value::Tensor(Param::value(self))
    }
}

impl sealed::Operand for &Buffer {
    fn value(self) -> Value {
        Value::Tensor(Buffer::value(self))
    }
}

impl Kind {
    pub(super) fn default_dtype(self) -> DType {
        match self {
            Self::Bool => DType::Bool,
            Self::Int => DType::I64,
            Self::Float => DType::F32,
            Self::Complex => DType::C64,
        }
    }
}

impl Value {
    /// Its priority in type promotion, and its dtype. Tensors outrank rank-0 tensors, which outrank
    /// numbers.
    fn priority(&self) -> (u8, DType) {
        match self {
            Self::Tensor(tensor) => (1 + u8::from(tensor.ndim() > 0), tensor.dtype()),
            Self::Number(_, kind) => (0, kind.default_dtype()),
            Self::Complex(_) => (0, DType::C64),
        }
    }

    #[track_caller]
    pub(crate) fn into_tensor(self, op: &str, dtype: DType, beside: &Tensor) -> Tensor {
        match self {
            Self::Tensor(tensor) => {
                beside.expect_same_device(op, &tensor);
                tensor.to_dtype(dtype)
            }
            Self::Number(number, _) => Tensor::filled(op, number, dtype, &[], beside.device()),
            Self::Complex([re, im]) => {
                check_dtype!(dtype.is_complex(), "{op}: {dtype} cannot hold a complex number");
                let (dtype, device) = (dtype.to_real(), beside.device());
                let re = Tensor::filled(op, re.into(), dtype, &[], device);
                Tensor::from_parts(&re, &Tensor::filled(op, im.into(), dtype, &[], device))
            }
        }
    }
}

/// Both operands as tensors of one dtype, of at least the kind `lowest`, on `beside`'s device.
#[track_caller]
pub(super) fn promote(op: &str, values: [Value; 2], lowest: Kind, beside: &Tensor) -> [Tensor; 2] {
    let dtype = common_dtype(&values, lowest);
    convert(op, values, dtype, beside)
}

/// [`promote`] for arithmetic, which also returns the result's dtype. Where f16 or bf16 meets anything
/// else, both become f32, so that only the result is rounded: `half * 1e6` can be finite.
#[track_caller]
pub(super) fn promote_unrounded(
    op: &str,
    operands: [Value; 2],
    lowest: Kind,
    beside: &Tensor,
) -> ([Tensor; 2], DType) {
    let dtype = common_dtype(&operands, lowest);
    let would_round =
        dtype.is_half() && operands.iter().any(|operand| operand.priority().1 != dtype);
    (convert(op, operands, if would_round { DType::F32 } else { dtype }, beside), dtype)
}

fn common_dtype(operands: &[Value; 2], lowest: Kind) -> DType {
    let [mut weaker, mut stronger] = operands.each_ref().map(Value::priority);
    if weaker.0 > stronger.0 {
        std::mem::swap(&mut weaker, &mut stronger);
    }
    // The weaker operand counts only where it is of a higher kind.
    let weaker_counts = weaker.0 == stronger.0 || weaker.1.kind() > stronger.1.kind();
    let dtype = match weaker.1.kind() {
        _ if !weaker_counts => stronger.1,
        Kind::Complex if weaker.0 < stronger.0 && stronger.1.is_float() => stronger.1.to_complex(),
        _ => stronger.1.promote(weaker.1),
    };
    if dtype.kind() < lowest { lowest.default_dtype() } else { dtype }
}

#[track_caller]
fn convert(op: &str, [a, b]: [Value; 2], dtype: DType, beside: &Tensor) -> [Tensor; 2] {
    let (a, b) = (a.into_tensor(op, dtype, beside), b.into_tensor(op, dtype, beside));
    broadcast(op, a.shape(), b.shape());
    [a, b]
}

#[track_caller]
pub(crate) fn broadcast(op: &str, a: &[usize], b: &[usize]) -> Dims {
    let Some(shape) = broadcast_shapes(a, b) else {
        mistake!(Shape, "{op}: shapes {a:?} and {b:?} do not broadcast")
    };
    expect_countable(op, &shape);
    shape
}

impl Tensor {
    /// This tensor and `other`, promoted, for an op on real numbers.
    #[track_caller]
    pub(super) fn paired(&self, op: &str, other: impl Operand, lowest: Kind) -> [Self; 2] {
        let pair = promote(op, [Value::Tensor(self.clone()), other.value()], lowest, self);
        pair[0].expect_real(op);
        pair
    }

    /// This tensor and `other`, as [`promote_unrounded`] gives them, for an op on real numbers.
    #[track_caller]
    pub(super) fn paired_unrounded(
        &self,
        op: &str,
        other: impl Operand,
        lowest: Kind,
    ) -> ([Self; 2], DType) {
        let (pair, dtype) =
            promote_unrounded(op, [Value::Tensor(self.clone()), other.value()], lowest, self);
        pair[0].expect_real(op);
        (pair, dtype)
    }

    /// Values to write into this tensor: a number that its dtype holds, or a tensor of that dtype.
    #[track_caller]
    pub(crate) fn filling(&self, op: &str, values: impl Operand) -> Self {
        let values = values.value();
        if let Value::Tensor(tensor) = &values {
            self.expect_same_dtype(op, tensor);
        }
        values.into_tensor(op, self.dtype(), self)
    }

    /// The dtype of a function such as `exp`: f32 for integers and bools.
    pub(crate) fn inexact_dtype(&self) -> DType {
        if self.dtype().is_inexact() { self.dtype() } else { DType::F32 }
    }

    /// The values in the float type that an op of several steps computes in. It rounds its result
    /// to [`Self::inexact_dtype`].
    #[track_caller]
    pub(crate) fn widened(&self) -> Self {
        self.to_dtype(self.inexact_dtype().register())
    }
}
