//! Functions of complex numbers, as programs on their parts. Branch cuts are those of C and of PyTorch.

use std::f64::consts::{LOG2_E, LOG10_E};
use std::ops::{Div, Mul, Neg, Sub};

use super::{Expr, Func};

/// A complex value inside [`Program::trace`](super::Program::trace).
#[derive(Clone, Copy)]
pub(crate) struct ComplexExpr<'a> {
    pub re: Expr<'a>,
    pub im: Expr<'a>,
}

type Unary = for<'a> fn(ComplexExpr<'a>) -> ComplexExpr<'a>;
type Binary = for<'a> fn(ComplexExpr<'a>, ComplexExpr<'a>) -> ComplexExpr<'a>;

impl Func {
    /// Its extension to one complex argument, if it has one. All of these are holomorphic.
    pub fn complex_unary(self) -> Option<Unary> {
        Some(match self {
            Self::Neg => |z| -z,
            Self::Exp => |z| z.exp(),
            Self::Expm1 => |z| z.expm1(),
            Self::Log => |z| z.log(),
            Self::Log1p => |z| z.log1p(),
            Self::Log2 => |z| z.log().scaled(LOG2_E),
            Self::Log10 => |z| z.log().scaled(LOG10_E),
            Self::Sqrt => |z| z.sqrt(),
            Self::Rsqrt => |z| z.literal(1.0) / z.sqrt(),
            Self::Sinh => |z| z.sinh(),
            Self::Cosh => |z| z.cosh(),
            Self::Tanh => |z| z.tanh(),
            Self::Sin => |z| z.times_i().sinh().over_i(),
            Self::Cos => |z| z.times_i().cosh(),
            Self::Tan => |z| z.times_i().tanh().over_i(),
            Self::Asin => |z| z.asin(),
            Self::Acos => |z| z.acos(),
            Self::Atan => |z| z.times_i().atanh().over_i(),
            Self::Asinh => |z| z.times_i().asin().over_i(),
            Self::Acosh => |z| z.acosh(),
            Self::Atanh => |z| z.atanh(),
            Self::Sigmoid => |z| z.sigmoid(),
            _ => return None,
        })
    }

    /// [`Self::complex_unary`], for two arguments.
    pub fn complex_binary(self) -> Option<Binary> {
        Some(match self {
            Self::Sub => |z, w| z - w,
            Self::Mul => |z, w| z * w,
            Self::Div => |z, w| z / w,
            Self::Pow => |z, w| z.pow(w),
            _ => return None,
        })
    }
}

impl<'a> ComplexExpr<'a> {
    pub fn new(re: Expr<'a>, im: Expr<'a>) -> Self {
        Self { re, im }
    }

    pub fn parts(self) -> [Expr<'a>; 2] {
        [self.re, self.im]
    }

    /// It overflows only if the result does.
    pub fn abs(self) -> Expr<'a> {
        let (larger, _, ratio) = self.legs();
        larger * (ratio * ratio + ratio.literal(1)).apply(Func::Sqrt)
    }

    /// The larger and the smaller magnitude of the parts, and the smaller over the larger.
    fn legs(self) -> (Expr<'a>, Expr<'a>, Expr<'a>) {
        let [a, b] = self.parts().map(|part| part.apply(Func::Abs));
        let (larger, smaller) = (a.with(Func::Maximum, b), a.with(Func::Minimum, b));
        // Neither 0 / 0 nor ∞ / ∞.
        (larger, smaller, a.with(Func::Eq, b).select(a.literal(1), smaller / larger))
    }

    fn literal(self, re: f64) -> Self {
        Self::new(self.re.literal(re), self.re.literal(0))
    }

    /// Adds a real number, which keeps the sign of an imaginary zero.
    fn shifted(self, by: f64) -> Self {
        Self::new(self.re + self.re.literal(by), self.im)
    }

    fn scaled(self, by: f64) -> Self {
        Self::new(self.re * self.re.literal(by), self.im * self.re.literal(by))
    }

    fn conj(self) -> Self {
        Self::new(self.re, -self.im)
    }

    fn times_i(self) -> Self {
        Self::new(-self.im, self.re)
    }

    fn over_i(self) -> Self {
        Self::new(self.im, -self.re)
    }

    fn is_zero(self) -> Expr<'a> {
        self.re.is(Func::Eq, 0) * self.im.is(Func::Eq, 0)
    }

    fn select(condition: Expr<'a>, then: Self, otherwise: Self) -> Self {
        Self::new(condition.select(then.re, otherwise.re), condition.select(then.im, otherwise.im))
    }

    /// `a · cos(im) + i · b · sin(im)`. A real argument gives a real result, even where `b` is infinite.
    fn turned(self, a: Expr<'a>, b: Expr<'a>) -> Self {
        let im = self.im.is(Func::Eq, 0).select(self.im, b * self.im.apply(Func::Sin));
        Self::new(a * self.im.apply(Func::Cos), im)
    }

    fn exp(self) -> Self {
        let size = self.re.apply(Func::Exp);
        self.turned(size, size)
    }

    fn expm1(self) -> Self {
        let turned = self.turned(self.re.apply(Func::Expm1), self.re.apply(Func::Exp));
        let half_sine = (self.im * self.im.literal(0.5)).apply(Func::Sin);
        Self::new(turned.re - half_sine * (half_sine + half_sine), turned.im)
    }

    fn log(self) -> Self {
        let (larger, smaller, ratio) = self.legs();
        let (one, half) = (larger.literal(1), larger.literal(0.5));
        // Near the unit circle, the logarithm of a rounded magnitude would lose its digits.
        let is_near = (larger - one).apply(Func::Abs).is(Func::Lt, 0.5);
        let excess =
            is_near.select((larger - one) * (larger + one) + smaller * smaller, ratio * ratio);
        let re = is_near.select(one, larger).apply(Func::Log) + half * excess.apply(Func::Log1p);
        Self::new(re, self.im.with(Func::Atan2, self.re))
    }

    fn log1p(self) -> Self {
        let (Self { re, im }, plain) = (self, self.shifted(1.0).log());
        let small = (re * (re + re.literal(2)) + im * im).apply(Func::Log1p) * re.literal(0.5);
        Self::new(self.legs().0.is(Func::Lt, 0.5).select(small, plain.re), plain.im)
    }

    fn sqrt(self) -> Self {
        let Self { re, im } = self;
        // Scaled by a square, so that the sum below neither overflows nor vanishes.
        let root_scale = self.legs().0.is(Func::Lt, 1).select(re.literal(4096), re.literal(0.5));
        let scaled = Self::new(re * root_scale * root_scale, im * root_scale * root_scale);
        let larger =
            ((scaled.re.apply(Func::Abs) + scaled.abs()) * re.literal(0.5)).apply(Func::Sqrt);
        let smaller =
            larger.is(Func::Eq, 0).select(larger, scaled.im.apply(Func::Abs) / (larger + larger));
        let [larger, smaller] = [larger, smaller].map(|part| part / root_scale);
        let root = Self::select(
            re.is(Func::Lt, 0),
            Self::new(smaller, larger),
            Self::new(larger, smaller),
        );
        // The reciprocal shows the sign of a zero, which says on which side of the cut the argument lies.
        let is_below = im.with(Func::Minimum, im.literal(1) / im).is(Func::Lt, 0);
        Self::select(is_below, root.conj(), root)
    }

    fn pow(self, exponent: Self) -> Self {
        let vanishes = self.is_zero() * exponent.re.literal(0).with(Func::Lt, exponent.re);
        let power = Self::select(vanishes, self.literal(0.0), (exponent * self.log()).exp());
        Self::select(exponent.is_zero(), self.literal(1.0), power)
    }

    fn sinh(self) -> Self {
        self.turned(self.re.apply(Func::Sinh), self.re.apply(Func::Cosh))
    }

    fn cosh(self) -> Self {
        self.turned(self.re.apply(Func::Cosh), self.re.apply(Func::Sinh))
    }

    /// The usual quotient, with both sides divided by cosh², so that nothing overflows.
    fn tanh(self) -> Self {
        let (tanh, cosh) = (self.re.apply(Func::Tanh), self.re.apply(Func::Cosh));
        let [sin, cos] = [Func::Sin, Func::Cos].map(|func| self.im.apply(func) / cosh);
        let divisor = tanh * tanh + cos * cos;
        Self::new(tanh / divisor, sin * cos / divisor)
    }

    fn sigmoid(self) -> Self {
        let is_left = self.re.is(Func::Lt, 0);
        let small = Self::select(is_left, self, -self).exp();
        Self::select(is_left, small, self.literal(1.0)) / small.shifted(1.0)
    }

    // Kahan's formulas, which lose no digits near ±1.
    fn asin(self) -> Self {
        let (a, b) = ((-self).shifted(1.0).sqrt(), self.shifted(1.0).sqrt());
        Self::new(self.re.with(Func::Atan2, (a * b).re), (a.conj() * b).im.apply(Func::Asinh))
    }

    fn acos(self) -> Self {
        let (a, b) = ((-self).shifted(1.0).sqrt(), self.shifted(1.0).sqrt());
        let half = a.re.with(Func::Atan2, b.re);
        Self::new(half + half, (b.conj() * a).im.apply(Func::Asinh))
    }

    fn acosh(self) -> Self {
        let (a, b) = (self.shifted(-1.0).sqrt(), self.shifted(1.0).sqrt());
        let half = a.im.with(Func::Atan2, b.re);
        Self::new((a.conj() * b).re.apply(Func::Asinh), half + half)
    }

    fn atanh(self) -> Self {
        (self.log1p() - (-self).log1p()).scaled(0.5)
    }
}

impl Neg for ComplexExpr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Self::new(-self.re, -self.im)
    }
}

impl Sub for ComplexExpr<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(self.re - other.re, self.im - other.im)
    }
}

impl Mul for ComplexExpr<'_> {
    type Output = Self;

    fn mul(self, Self { re, im }: Self) -> Self {
        Self::new(self.re * re - self.im * im, self.re * im + self.im * re)
    }
}

impl Div for ComplexExpr<'_> {
    type Output = Self;

    /// Smith's method, which squares no part. Both sides are turned so that the divisor's real part is its larger.
    fn div(self, other: Self) -> Self {
        let is_steep = other.re.apply(Func::Abs).with(Func::Lt, other.im.apply(Func::Abs));
        let [top, bottom] = [self, other].map(|z| Self::select(is_steep, z.over_i(), z));
        let ratio = bottom.im.is(Func::Eq, 0).select(bottom.im, bottom.im / bottom.re);
        let divisor = bottom.re + bottom.im * ratio;
        Self::new((top.re + top.im * ratio) / divisor, (top.im - top.re * ratio) / divisor)
    }
}
