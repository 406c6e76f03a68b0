//! The rows. After a change to one, run `scripts/fixtures.py`.

use tapegrad::ScatterReduction::{Max, Mean, Min, Prod, Sum};
use tapegrad::nn::{
    self, BceLoss, BceWithLogitsLoss, CrossEntropyLoss, KlDivLoss, NllLoss, Reduction,
};
use tapegrad::prelude::*;
use tapegrad::{
    AttentionOptions, ConvOptions, InterpolateOptions, Interpolation, PadMode, PoolOptions, Sizes,
};

use super::Trait::*;
use super::samples::{Input, between, given, indices, mask, positive, real};
use super::{Row, joined, row, rows_of};

const INF: f32 = f32::INFINITY;

const ANY: [Input; 1] = [given(&[1.0], &[1])];
const MATRIX: [Input; 1] = [real(&[3, 5])];
const POSITIVE: [Input; 1] = [positive(&[3, 5])];
const WIDE: [Input; 1] = [between(-7.0, 7.0, &[3, 7])];
const CUBE: [Input; 1] = [real(&[2, 3, 5])];
const SIGNALS: [Input; 1] = [real(&[2, 3, 9])];
const IMAGES: [Input; 1] = [real(&[2, 3, 4, 7])];
const PAIR: [Input; 2] = [real(&[2, 1, 5]), real(&[3, 1])];
const DIVISION: [Input; 2] = [between(-7.0, 7.0, &[2, 1, 5]), positive(&[3, 1])];
const LAYER: [Input; 3] = [real(&[2, 3, 5]), real(&[7, 5]), real(&[7])];
const SCATTER: [Input; 3] = [real(&[3, 5]), indices(5, &[2, 7]), real(&[2, 7])];
const ALIKE: [Input; 2] = [real(&[3, 5]), real(&[3, 5])];
const HEADS: [Input; 3] = [real(&[2, 6, 5, 4]), real(&[2, 3, 7, 4]), real(&[2, 3, 7, 8])];
const WEIGHTS: [Input; 1] = [given(&[3.0, 0.0, 1.0, 0.5, 2.0], &[5])];
const TIES: [Input; 1] = [given(&[0.0, 2.0, 2.0, 1.0, 1.0, 1.0, 0.0, 1.0], &[2, 4])];
const ZEROS: [Input; 1] =
    [given(&[0.5, 0.0, 2.0, -1.5, 0.7, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0, 1.2], &[3, 4])];
#[rustfmt::skip]
const SPARSE: [Input; 1] = [given(&[
    0., 0., 0., 0., 0.,   1., 2., -1., 0.5, 3.,   0., 0., 0., 0., 0.,
    0., 0., 0., 0., 0.,   0., 1., 1., 0., -2.,    0., 0., 0., 0., 4.,
], &[2, 3, 5])];
#[rustfmt::skip]
const AWKWARD: [Input; 1] = [given(&[
    1., -INF, -INF,     -20000., -20001., -20002.,   1e4, 10001., 9990.,
    -INF, -INF, -INF,   1., f32::NAN, 2.,            INF, 0., 1.,
], &[6, 3])];

#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    // Creation. The input only names a device.
    row("from_slice", ANY, "torch.tensor([[1, -2**40, 3]])",
        |[a]| Tensor::from_slice(&[1i64, -1 << 40, 3], [1, 3], a.device())).is(Fixed)
        .refuses("1 values do not fill shape [2]", |[a]| Tensor::from_slice(&[1], [2], a.device())),
    row("from_indices", ANY, "torch.tensor([3, 0, 2**40])", |[a]| Tensor::from_indices(&[3, 0, (1u64 << 40) as usize], a.device())).is(Fixed)
        .refuses("i64 cannot hold 9223372036854775808", |[a]| Tensor::from_indices(&[0, usize::MAX / 2 + 1], a.device())),
    row("zeros", ANY, "torch.zeros(3, 2)", |[a]| Tensor::zeros([3, 2], a.device())).is(Fixed)
        .refuses("too many elements", |[a]| Tensor::zeros([usize::MAX / 4, usize::MAX / 4], a.device())),
    row("ones", ANY, "torch.ones(5)", |[a]| Tensor::ones([5], a.device())).is(Fixed),
    row("full", ANY, "torch.full((3,), 2**40 + 1)", |[a]| Tensor::full([3], (1i64 << 40) + 1, a.device())).is(Fixed)
        .refuses("f32 cannot hold 1e40", |[a]| Tensor::full([3], 1e40, a.device())),
    row("arange", ANY, "torch.arange(7, -6, -3)", |[a]| Tensor::arange(7, -6, -3, a.device())).is(Fixed)
        .refuses("steps of 0 do not lead from 0 to 5", |[a]| Tensor::arange(0, 5, 0, a.device()))
        .refuses("steps of -1.0 do not lead from 0.0 to 5.0", |[a]| Tensor::arange(0.0, 5.0, -1.0, a.device()))
        .refuses("cannot index 4294967296 positions", |[a]| Tensor::arange(0, 1i64 << 32, 1, a.device())),
    row("arange: floats", ANY, "torch.arange(-1, 1.3, 0.1)", |[a]| Tensor::arange(-1.0, 1.3, 0.1, a.device()))
        .is(Fixed),
    row("zeros_as", ANY, "torch.zeros(3, 2, dtype=torch.cfloat)", |[a]| Tensor::zeros_as([3, 2], DType::C64, a.device())).is(Fixed),
    row("ones_as", ANY, "torch.ones(5, dtype=torch.int32)", |[a]| Tensor::ones_as([5], DType::I32, a.device())).is(Fixed),
    row("full_as", ANY, "torch.full((3,), 200, dtype=torch.uint8)", |[a]| Tensor::full_as([3], 200, DType::U8, a.device())).is(Fixed)
        .refuses("f16 cannot hold 100000.0", |[a]| Tensor::full_as([3], 1e5, DType::F16, a.device())),
    row("arange_as", ANY, "torch.arange(7, -6, -3, dtype=torch.int32)", |[a]| Tensor::arange_as(7, -6, -3, DType::I32, a.device())).is(Fixed)
        .refuses("u8 cannot hold 299", |[a]| Tensor::arange_as(0, 300, 1, DType::U8, a.device()))
        .refuses("i32 cannot hold steps of 0.5", |[a]| Tensor::arange_as(0.0, 3.0, 0.5, DType::I32, a.device())),
    row("linspace_as", ANY, "torch.linspace(-1, 2, 7, dtype=torch.cfloat)", |[a]| Tensor::linspace_as(-1.0, 2.0, 7, DType::C64, a.device())).is(Fixed)
        .refuses("needs a float dtype, not i64", |[a]| Tensor::linspace_as(0.0, 1.0, 3, DType::I64, a.device())),
    row("eye_as", ANY, "torch.eye(3, dtype=torch.bool)", |[a]| Tensor::eye_as(3, DType::Bool, a.device())).is(Fixed),
    row("rand_as", ANY, "moments(torch.view_as_real(torch.rand(N, dtype=torch.cfloat)))",
        |[a]| moments(Tensor::rand_as([N], DType::C64, &rng(a)).view_as_real())).within(0.04)
        .refuses("needs a float dtype, not i32", |[a]| Tensor::rand_as([3], DType::I32, &rng(a))),
    row("randn_as", ANY, "moments(torch.view_as_real(torch.randn(N, dtype=torch.cfloat)))",
        |[a]| moments(Tensor::randn_as([N], DType::C64, &rng(a)).view_as_real())).within(0.04),
    row("arange: none", ANY, "torch.arange(4, 4)", |[a]| Tensor::arange(4, 4, 1, a.device())).is(Fixed),
    row("linspace", ANY, "torch.linspace(3, -0.7, 10)", |[a]| Tensor::linspace(3.0, -0.7, 10, a.device())).is(Fixed)
        .refuses("cannot step from 0.0 to inf", |[a]| Tensor::linspace(0.0, f64::INFINITY, 3, a.device())),
    row("linspace: one", ANY, "torch.linspace(3, 4, 1)", |[a]| Tensor::linspace(3.0, 4.0, 1, a.device())).is(Fixed),
    row("eye", ANY, "torch.eye(5)", |[a]| Tensor::eye(5, a.device())).is(Fixed),
    row("zeros_like", MATRIX, "torch.zeros_like(a)", |[a]| a.zeros_like()),
    row("ones_like", MATRIX, "torch.ones_like(a)", |[a]| a.ones_like()),
    row("full_like", MATRIX, "torch.full_like(a, 1)", |[a]| a.full_like(1))
        .refuses("f16 cannot hold 70000", |[a]| a.to_dtype(DType::F16).full_like(70_000)),
    row("one_hot", [indices(5, &[2, 3])], "F.one_hot(a, 5)", |[a]| a.one_hot(5))
        .refuses("indices must be integers, not f32", |[a]| (a * 1.0).one_hot(5))
        .faults("index 5 is out of range for size 5", |[a]| a.full_like(5).one_hot(5)),
    row("to_dtype", MATRIX, "a * (a * 3).int()", |[a]| a * (a * 3).to_dtype(DType::I32)).is(Unlike("inf")),
    row("to_device", MATRIX, "a * 2", |[a]| (a.to_device(&Device::cpu()) * 2).to_device(a.device())),

    // Random draws, by their moments or frequencies.
    row("rand", ANY, "moments(torch.rand(N))", |[a]| moments(Tensor::rand([N], &rng(a)))).within(0.04),
    row("randn", ANY, "moments(torch.randn(N))", |[a]| moments(Tensor::randn([N], &rng(a)))).within(0.04),
    row("randint", ANY, "shares(torch.randint(-2, 3, (N,)) + 2)",
        |[a]| shares(Tensor::randint(-2, 3, [N], &rng(a)) + 2)).within(0.04)
        .refuses("the range 3..3 must hold", |[a]| Tensor::randint(3, 3, [1], &rng(a))),
    row("rand_like", ANY, "moments(torch.rand_like(a.expand(N)))", |[a]| moments(a.expand([N]).rand_like(&rng(a))))
        .within(0.04)
        .refuses("needs floats, not bool", |[a]| a.gt(0).rand_like(&rng(a))),
    row("randn_like", ANY, "moments(torch.randn_like(a.expand(N)))", |[a]| moments(a.expand([N]).randn_like(&rng(a))))
        .within(0.04)
        .refuses("needs floats, not bool", |[a]| a.gt(0).randn_like(&rng(a))),
    row("randint_like", ANY, "moments(torch.randint_like(a.expand(N), 1, 4))",
        |[a]| moments(a.expand([N]).randint_like(1, 4, &rng(a)))).within(0.04)
        .refuses("bf16 cannot hold every integer of 0..300", |[a]| a.to_dtype(DType::BF16).randint_like(0, 300, &rng(a))),
    row("randperm", ANY, "moments((torch.randperm(N) - torch.arange(N)).abs() / N)",
        |[a]| moments((Tensor::randperm(N, &rng(a)) - Tensor::arange(0, N, 1, a.device())).abs() / N)).within(0.04),
    row("bernoulli", [given(&[0.0, 0.3, 1.0], &[3])], "a.detach().expand(N, 3).bernoulli().mean(0)",
        |[a]| a.expand([N, 3]).bernoulli(&rng(a)).mean(0)).within(0.04)
        .faults("a probability is not between 0 and 1", |[a]| (a * 1.5).bernoulli(&rng(a)))
        .faults("a probability is not between 0 and 1", |[a]| (a * f32::NAN).bernoulli(&rng(a))),
    row("multinomial", WEIGHTS, "shares(a.multinomial(N, True))", |[a]| shares(a.multinomial(N, true, &rng(a))))
        .within(0.04)
        .faults("a weight is negative, NaN or infinite", |[a]| (a - 0.1).multinomial(1, true, &rng(a)))
        .faults("too few weights above zero", |[a]| a.zeros_like().multinomial(1, true, &rng(a))),
    row("multinomial: second of two", WEIGHTS, "shares(a.expand(N, 5).multinomial(2)[:, 1])",
        |[a]| shares(a.expand([N, 5]).multinomial(2, false, &rng(a)).select(1, 1))).within(0.04)
        .refuses("cannot draw 6 from the last axis of shape [5]", |[a]| a.multinomial(6, false, &rng(a)))
        .faults("too few weights above zero", |[a]| a.multinomial(5, false, &rng(a))),
    row("dropout", ANY, "moments(F.dropout(a.detach().expand(N), 0.3))",
        |[a]| moments(a.expand([N]).dropout(0.3, &rng(a)))).within(0.04)
        .refuses("the rate must be from 0 to 1, but is -0.1", |[a]| a.dropout(-0.1, &rng(a))),

    // Arithmetic.
    row("neg", MATRIX, "-a", |[a]| -a).is(Pointwise)
        .refuses("needs numbers, not bool", |[a]| -a.gt(0)),
    row("abs", MATRIX, "a.abs()", |[a]| a.abs()).is(Pointwise)
        .refuses("needs numbers, not bool", |[a]| a.gt(0).abs()),
    row("sign", MATRIX, "a.sign()", |[a]| a.sign()).is(Pointwise),
    row("square", MATRIX, "a.square()", |[a]| a.square()).is(Pointwise),
    row("reciprocal", POSITIVE, "a.reciprocal()", |[a]| a.reciprocal()).is(Pointwise),
    row("floor", MATRIX, "a.floor()", |[a]| a.floor()).is(Pointwise),
    row("ceil", MATRIX, "a.ceil()", |[a]| a.ceil()).is(Pointwise),
    row("round", MATRIX, "a.round()", |[a]| a.round()).is(Pointwise),
    row("trunc", MATRIX, "a.trunc()", |[a]| a.trunc()).is(Pointwise),
    row("add", PAIR, "a + b", |[a, b]| a + b).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a + b.t()),
    row("sub", PAIR, "a - b", |[a, b]| a - b).is(Pointwise)
        .refuses("needs numbers, not bool", |[a, b]| a.gt(0) - b.gt(0))
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a - b.t()),
    row("mul", PAIR, "a * b", |[a, b]| a * b).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a * b.t()),
    row("div", DIVISION, "a / b", |[a, b]| a / b).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a / b.t()),
    row("add: numbers", MATRIX, "(2 - a) * 0.5 + 3 / (a * a + 1)", |[a]| (2 - a) * 0.5 + 3.0 / (a * a + 1))
        .refuses("u8 cannot hold 300", |[a]| a.to_dtype(DType::U8) + 300),
    row("remainder", DIVISION, "a.remainder(b)", |[a, b]| a.remainder(b)).is(Pointwise)
        .refuses("cannot divide integers by zero", |[a, _]| long(a).remainder(0))
        .faults("an integer was divided by zero", |[a, b]| long(a).remainder(long(b).clamp_max(0)))
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.remainder(b.t())),
    row("fmod", DIVISION, "a.fmod(b)", |[a, b]| a.fmod(b)).is(Pointwise)
        .refuses("cannot divide integers by zero", |[a, _]| long(a).fmod(0))
        .faults("an integer was divided by zero", |[a, b]| long(a).fmod(long(b).clamp_max(0)))
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.fmod(b.t())),
    row("floor_divide", DIVISION, "a.div(b, rounding_mode='floor')", |[a, b]| a.floor_divide(b)).is(Pointwise)
        .refuses("cannot divide integers by zero", |[a, _]| long(a).floor_divide(0))
        .faults("an integer was divided by zero", |[a, b]| long(a).floor_divide(long(b).clamp_max(0)))
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.floor_divide(b.t())),
    row("remainder: by negatives", DIVISION, "a % -b + torch.tensor(7) % b", |[a, b]| a % -b + 7 % b),
    row("pow", [positive(&[2, 1, 5]), real(&[3, 1])], "a ** b", |[a, b]| a.pow(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.pow(b.t()))
        .refuses("a negative power of i64 is no integer", |[a, _]| long(a).pow(-1)),
    row("pow: cube", MATRIX, "a ** 3", |[a]| a.pow(3)).is(Pointwise),
    row("maximum", PAIR, "a.maximum(b)", |[a, b]| a.maximum(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.maximum(b.t())),
    row("minimum", PAIR, "a.minimum(b)", |[a, b]| a.minimum(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.minimum(b.t())),
    row("maximum: ties", TIES, "a.maximum(a.flip(1))", |[a]| a.maximum(a.flip(1))).is(Kinked),
    row("clamp", [real(&[2, 3, 5]), between(-1.5, 0.0, &[5]), between(0.0, 1.5, &[3, 1])], "a.clamp(b, c)",
        |[a, b, c]| a.clamp(b, c))
        .refuses("shapes [2, 3, 5] and [1, 3]", |[a, b, c]| a.clamp(b, c.t())),
    row("clamp: on the bounds", TIES, "a.clamp(0, 1)", |[a]| a.clamp(0, 1)).is(Kinked),
    row("clamp_min", PAIR, "a.clamp_min(b)", |[a, b]| a.clamp_min(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.clamp_min(b.t())),
    row("clamp_max", PAIR, "a.clamp_max(b)", |[a, b]| a.clamp_max(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.clamp_max(b.t())),
    row("nan_to_num", MATRIX, "a.float().nan_to_num(7, None, -9) if a.isinf().any() else a.nan_to_num(7)",
        |[a]| a.nan_to_num(7.0, None, Some(-9.0))).is(Pointwise)
        .refuses("f32 cannot hold 1e39", |[a]| a.nan_to_num(1e39, None, None)),

    // Comparisons and logic.
    row("eq", PAIR, "a.eq(b)", |[a, b]| a.eq(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.eq(b.t())),
    row("ne", PAIR, "a.ne(b)", |[a, b]| a.ne(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.ne(b.t())),
    row("lt", PAIR, "a.lt(b)", |[a, b]| a.lt(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.lt(b.t())),
    row("le", PAIR, "a.le(b)", |[a, b]| a.le(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.le(b.t())),
    row("gt", PAIR, "a.gt(b)", |[a, b]| a.gt(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.gt(b.t())),
    row("ge", PAIR, "a.ge(b)", |[a, b]| a.ge(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.ge(b.t())),
    row("isnan", MATRIX, "a.isnan()", |[a]| a.isnan()).is(Pointwise),
    row("isinf", MATRIX, "a.isinf()", |[a]| a.isinf()).is(Pointwise),
    row("isfinite", MATRIX, "a.isfinite()", |[a]| a.isfinite()).is(Pointwise),
    row("logical_not", MATRIX, "a.logical_not()", |[a]| a.logical_not()).is(Pointwise),
    row("logical_and", PAIR, "a.logical_and(b)", |[a, b]| a.logical_and(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.logical_and(&b.t())),
    row("logical_or", PAIR, "a.logical_or(b)", |[a, b]| a.logical_or(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.logical_or(&b.t())),
    row("logical_xor", PAIR, "a.logical_xor(b)", |[a, b]| a.logical_xor(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.logical_xor(&b.t())),
    row("bitand", PAIR, "whole(a) & whole(b)", |[a, b]| whole(a) & whole(b))
        .refuses("needs integers or bools, not f32", |[a, b]| a & b),
    row("bitor", PAIR, "whole(a) | whole(b)", |[a, b]| whole(a) | whole(b))
        .refuses("needs integers or bools, not f32", |[a, b]| a | b),
    row("bitxor", PAIR, "whole(a) ^ whole(b)", |[a, b]| whole(a) ^ whole(b))
        .refuses("needs integers or bools, not f32", |[a, b]| a ^ b),
    row("not", MATRIX, "~whole(a)", |[a]| !whole(a))
        .refuses("needs integers or bools, not f32", |[a]| !a),
    row("where_", [real(&[2, 1, 5]), real(&[3, 1]), mask(&[3, 5])], "torch.where(c, a, b)",
        |[a, b, c]| c.where_(a, b))
        .refuses("the condition comes first", |[a, b, _]| a.where_(b, 0))
        .refuses("shapes [5, 3] and [2, 3, 5]", |[a, b, c]| c.t().where_(a, b)),
    row("masked_fill", [real(&[2, 3, 5]), mask(&[3, 1])], "a.masked_fill(b, 1)", |[a, b]| a.masked_fill(b, 1))
        .refuses("the mask must be bool, not f32", |[a, _]| a.masked_fill(a, 0))
        .refuses("shapes [2, 3, 5] and [1, 3] do not broadcast", |[a, b]| a.masked_fill(&b.t(), 0))
        .refuses("f16 cannot hold -1000000000.0", |[a, b]| a.to_dtype(DType::F16).masked_fill(b, -1e9)),
    row("masked_fill: larger mask", [real(&[5]), mask(&[3, 5])], "a.masked_fill(b, 1)", |[a, b]| a.masked_fill(b, 1)),

    // Functions of real numbers.
    row("exp", MATRIX, "a.exp()", |[a]| a.exp()).is(Pointwise),
    row("expm1", MATRIX, "a.expm1()", |[a]| a.expm1()).is(Pointwise),
    row("sin", MATRIX, "a.sin()", |[a]| a.sin()).is(Pointwise),
    row("cos", MATRIX, "a.cos()", |[a]| a.cos()).is(Pointwise),
    row("atan", MATRIX, "a.atan()", |[a]| a.atan()).is(Pointwise),
    row("sinh", MATRIX, "a.sinh()", |[a]| a.sinh()).is(Pointwise),
    row("cosh", MATRIX, "a.cosh()", |[a]| a.cosh()).is(Pointwise),
    row("tanh", MATRIX, "a.tanh()", |[a]| a.tanh()).is(Pointwise),
    row("asinh", MATRIX, "a.asinh()", |[a]| a.asinh()).is(Pointwise),
    row("erf", MATRIX, "a.erf()", |[a]| a.erf()).is(Pointwise),
    row("erfc", MATRIX, "a.erfc()", |[a]| a.erfc()).is(Pointwise),
    row("log", POSITIVE, "a.log()", |[a]| a.log()).is(Pointwise),
    row("log1p", POSITIVE, "a.log1p()", |[a]| a.log1p()).is(Pointwise),
    row("log2", POSITIVE, "a.log2()", |[a]| a.log2()).is(Pointwise),
    row("log10", POSITIVE, "a.log10()", |[a]| a.log10()).is(Pointwise),
    row("sqrt", POSITIVE, "a.sqrt()", |[a]| a.sqrt()).is(Pointwise),
    row("rsqrt", POSITIVE, "a.rsqrt()", |[a]| a.rsqrt()).is(Pointwise),
    row("tan", [between(-0.9, 0.9, &[3, 5])], "a.tan()", |[a]| a.tan()).is(Pointwise),
    row("asin", [between(-0.9, 0.9, &[3, 5])], "a.asin()", |[a]| a.asin()).is(Pointwise),
    row("acos", [between(-0.9, 0.9, &[3, 5])], "a.acos()", |[a]| a.acos()).is(Pointwise),
    row("atanh", [between(-0.9, 0.9, &[3, 5])], "a.atanh()", |[a]| a.atanh()).is(Pointwise),
    row("acosh", [between(1.1, 5.0, &[3, 5])], "a.acosh()", |[a]| a.acosh()).is(Pointwise),
    row("lgamma", [between(0.2, 12.0, &[3, 5])], "a.lgamma()", |[a]| a.lgamma()).is(Pointwise),
    row("lgamma: negative", [given(&[-0.3, -0.8, -1.5, -2.2, -7.6, -20.4], &[6])], "a.lgamma()", |[a]| a.lgamma()),
    row("digamma", [between(0.2, 12.0, &[3, 5])], "a.digamma()", |[a]| a.digamma()).is(Pointwise),
    row("digamma: negative", [given(&[-0.3, -0.8, -1.5, -2.2, -7.6, -20.4], &[6])], "a.digamma()", |[a]| a.digamma()),
    row("atan2", PAIR, "a.atan2(b)", |[a, b]| a.atan2(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.atan2(b.t())),
    row("logaddexp", PAIR, "a.logaddexp(b)", |[a, b]| a.logaddexp(b)).is(Pointwise)
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.logaddexp(b.t())),

    // Activations.
    row("relu", WIDE, "a.relu()", |[a]| a.relu()).is(Pointwise)
        .refuses("needs numbers, not bool", |[a]| a.gt(0).relu()),
    row("sigmoid", WIDE, "a.sigmoid()", |[a]| a.sigmoid()).is(Pointwise),
    row("silu", WIDE, "F.silu(a)", |[a]| a.silu()).is(Pointwise),
    row("selu", WIDE, "F.selu(a)", |[a]| a.selu()).is(Pointwise),
    row("softplus", WIDE, "F.softplus(a)", |[a]| a.softplus()).is(Pointwise),
    row("mish", WIDE, "F.mish(a)", |[a]| a.mish()).is(Pointwise),
    row("softsign", WIDE, "F.softsign(a)", |[a]| a.softsign()).is(Pointwise),
    row("relu6", WIDE, "F.relu6(a)", |[a]| a.relu6()).is(Pointwise),
    row("hardsigmoid", WIDE, "F.hardsigmoid(a)", |[a]| a.hardsigmoid()).is(Pointwise),
    row("hardswish", WIDE, "F.hardswish(a)", |[a]| a.hardswish()).is(Pointwise),
    row("log_sigmoid", WIDE, "F.logsigmoid(a)", |[a]| a.log_sigmoid()).is(Pointwise),
    // PyTorch's own formulas for these two cancel in the negative tail, so they cannot judge it.
    row("gelu", WIDE, "F.gelu(a)", |[a]| a.gelu()),
    row("gelu: tails", WIDE, "0.5 * a * torch.erfc(-(0.5**0.5) * a)", |[a]| a.gelu()).is(Pointwise),
    row("gelu_tanh", WIDE, "F.gelu(a, approximate='tanh')", |[a]| a.gelu_tanh()),
    row("gelu_tanh: tails", WIDE, "a * ((8 / torch.pi)**0.5 * (a + 0.044715 * (1.0 * a)**3)).sigmoid()",
        |[a]| a.gelu_tanh()).is(Pointwise),
    row("leaky_relu", WIDE, "F.leaky_relu(a, 0.1)", |[a]| a.leaky_relu(0.1)).is(Pointwise),
    row("leaky_relu: learned", [real(&[2, 3, 5]), real(&[3])], "F.prelu(a, b)",
        |[a, b]| a.leaky_relu(b.unsqueeze(-1))).is(Fixed)
        .refuses("shapes [2, 3, 5] and [3]", |[a, b]| a.leaky_relu(b)),
    row("elu", WIDE, "F.elu(a, 1.5)", |[a]| a.elu(1.5)).is(Pointwise),
    row("hardtanh", WIDE, "F.hardtanh(a, 0, 1)", |[a]| a.hardtanh(0.0, 1.0)).is(Pointwise)
        .refuses("min 1 is not at most max 0", |[a]| a.hardtanh(1.0, 0.0)),
    row("relu: all at their kinks", [given(&[-3.0, 0.0, 3.0, 6.0], &[4])], "torch.stack([a.relu(), F.relu6(a), F.elu(a, 2), F.leaky_relu(a, 0.1), F.hardswish(a), a.abs()])",
        |[a]| Tensor::stack(&[a.relu(), a.relu6(), a.elu(2.0), a.leaky_relu(0.1), a.hardswish(), a.abs()], 0))
        .is(Kinked).is(Fixed),
    row("glu", [real(&[3, 6, 5])], "F.glu(a, 1)", |[a]| a.glu(1))
        .refuses("axis 2 of shape [3, 6, 5] has an odd size", |[a]| a.glu(-1)),
    row("swiglu", PAIR, "F.silu(a) * b", |[a, b]| a.swiglu(b))
        .refuses("shapes [2, 1, 5] and [1, 3] do not broadcast", |[a, b]| a.swiglu(&b.t())),

    // Reductions.
    row("sum", CUBE, "a.sum((0, -1))", |[a]| a.sum([0, -1]))
        .refuses("axes [1, -2] repeat an axis", |[a]| a.sum([1, -2]))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.sum(3)),
    row("sum_keepdim", CUBE, "a.sum(1, keepdim=True)", |[a]| a.sum_keepdim(1)),
    row("sum: all", CUBE, "a.sum()", |[a]| a.sum(..)),
    row("mean", CUBE, "a.mean(-1)", |[a]| a.mean(-1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.mean(3)),
    row("mean_keepdim", CUBE, "a.mean((0, 1), keepdim=True)", |[a]| a.mean_keepdim([0, 1])),
    row("prod", CUBE, "a.prod(-1)", |[a]| a.prod(-1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.prod(3)),
    row("prod_keepdim", CUBE, "a.prod(1, keepdim=True)", |[a]| a.prod_keepdim(1)),
    row("prod: zeros", ZEROS, "a.prod(1)", |[a]| a.prod(1)),
    row("prod: two axes", CUBE, "a.prod(2).prod(0)", |[a]| a.prod([0, 2])),
    row("max", CUBE, "a.amax((0, 2))", |[a]| a.max([0, 2]))
        .refuses("axes [1] of shape [2, 0, 5] hold no values", |[a]| a.narrow(1, 0, 0).max(1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.max(3)),
    row("max_keepdim", CUBE, "a.amax(1, keepdim=True)", |[a]| a.max_keepdim(1)),
    row("min", CUBE, "a.amin(-1)", |[a]| a.min(-1))
        .refuses("axes [1] of shape [2, 0, 5] hold no values", |[a]| a.narrow(1, 0, 0).min(1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.min(3)),
    row("min_keepdim", CUBE, "a.amin(0, keepdim=True)", |[a]| a.min_keepdim(0)),
    row("max: ties", TIES, "a.amax(1)", |[a]| a.max(1)).is(Kinked),
    row("argmax", CUBE, "a.argmax(1)", |[a]| a.argmax(1))
        .refuses("axes [1] of shape [2, 0, 5] hold no values", |[a]| a.narrow(1, 0, 0).argmax(1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.argmax(3)),
    row("argmax_keepdim", CUBE, "a.argmax(-1, keepdim=True)", |[a]| a.argmax_keepdim(-1)),
    row("argmin", CUBE, "a.argmin(-1)", |[a]| a.argmin(-1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.argmin(3)),
    row("argmin_keepdim", CUBE, "a.argmin(0, keepdim=True)", |[a]| a.argmin_keepdim(0)),
    row("argmax: all, with ties", TIES, "a.argmax()", |[a]| a.argmax(..)),
    row("any", SPARSE, "a.any((0, 2))", |[a]| a.any([0, 2])).is(Unlike("u8"))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.any(3)),
    row("any_keepdim", SPARSE, "a.any(-1, keepdim=True)", |[a]| a.any_keepdim(-1)).is(Unlike("u8")),
    row("all", SPARSE, "a.all(-1)", |[a]| a.all(-1)).is(Unlike("u8"))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.all(3)),
    row("all_keepdim", SPARSE, "a.all(0, keepdim=True)", |[a]| a.all_keepdim(0)).is(Unlike("u8")),
    row("var", CUBE, "a.var((0, 2), correction=1)", |[a]| a.var([0, 2], 1))
        .refuses("needs floats, not i64", |[a]| long(a).var(0, 1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.var(3, 1)),
    row("var_keepdim", CUBE, "a.var(-1, correction=1, keepdim=True)", |[a]| a.var_keepdim(-1, 1)),
    row("std", CUBE, "a.std(-1, correction=0)", |[a]| a.std(-1, 0))
        .refuses("needs floats, not i64", |[a]| long(a).std(0, 1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.std(3, 0)),
    row("std_keepdim", CUBE, "a.std((0, 1), correction=0, keepdim=True)", |[a]| a.std_keepdim([0, 1], 0)),
    row("std: of equal values", [given(&[3.0; 4], &[4])], "a.std(0)", |[a]| a.std(0, 1)).is(Kinked).is(Fixed),
    row("norm", CUBE, "a.norm(2, (0, 2))", |[a]| a.norm(2.0, [0, 2]))
        .refuses("p is NaN", |[a]| a.norm(f64::NAN, 0))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.norm(2.0, 3)),
    row("norm_keepdim", CUBE, "a.norm(2, -1, keepdim=True)", |[a]| a.norm_keepdim(2.0, -1)),
    row("norm: 1", MATRIX, "torch.linalg.vector_norm(a, 1, -1)", |[a]| a.norm(1.0, -1)),
    row("norm: 3", MATRIX, "torch.linalg.vector_norm(a, 3, -1)", |[a]| a.norm(3.0, -1)),
    row("norm: -1.5", MATRIX, "torch.linalg.vector_norm(a, -1.5, -1)", |[a]| a.norm(-1.5, -1)),
    row("norm: 0", MATRIX, "torch.linalg.vector_norm(a, 0, -1)", |[a]| a.norm(0.0, -1)),
    row("norm: ∞", MATRIX, "torch.linalg.vector_norm(a, torch.inf, -1)", |[a]| a.norm(f64::INFINITY, -1)),
    row("norm: -∞", MATRIX, "torch.linalg.vector_norm(a, -torch.inf, -1)", |[a]| a.norm(f64::NEG_INFINITY, -1)),
    row("norm: at zeros", ZEROS, "a.norm(0.5, 1) + a.norm(2, 0).sum()", |[a]| a.norm(0.5, 1) + a.norm(2.0, 0).sum(..))
        .is(Kinked).is(Fixed),
    row("norm: negative, at zeros", ZEROS, "a.norm(-1, 1)", |[a]| a.norm(-1.0, 1)).is(Kinked).is(Fixed),
    row("normalize", CUBE, "F.normalize(a, 2, 1, 1.5)", |[a]| a.normalize(2.0, 1, 1.5))
        .refuses("eps must not be negative", |[a]| a.normalize(2.0, 1, -1.0))
        .refuses("p is NaN", |[a]| a.normalize(f64::NAN, 1, 0.0)),
    row("cdist", [real(&[2, 3, 5]), real(&[4, 5])], "torch.cdist(a, b)", |[a, b]| a.cdist(b, 2.0))
        .refuses("the rows of shapes [2, 3, 5] and [5, 4] differ in size", |[a, b]| a.cdist(&b.t(), 2.0))
        .refuses("shapes [2] and [4] do not broadcast", |[a, b]| a.cdist(&b.unsqueeze(1), 2.0))
        .refuses("p must not be negative", |[a, b]| a.cdist(b, -1.0)),
    row("logsumexp", CUBE, "a.logsumexp((0, 2))", |[a]| a.logsumexp([0, 2]))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.logsumexp(3)),
    row("logsumexp_keepdim", CUBE, "a.logsumexp(-1, keepdim=True)", |[a]| a.logsumexp_keepdim(-1)),
    row("softmax", [real(&[3, 37])], "a.softmax(-1)", |[a]| a.softmax(-1))
        .refuses("axis -3 is out of range for shape [3, 37]", |[a]| a.softmax(-3))
        .refuses("needs floats, not i64", |[a]| long(a).softmax(0)),
    row("softmax: middle", CUBE, "a.softmax(1)", |[a]| a.softmax(1)),
    row("log_softmax", MATRIX, "a.log_softmax(0)", |[a]| a.log_softmax(0))
        .refuses("needs floats, not i64", |[a]| long(a).log_softmax(0)),
    row("softmax: awkward rows", AWKWARD, "a.detach().softmax(1)", |[a]| a.softmax(1)).is(Fixed),
    row("log_softmax: awkward rows", AWKWARD, "a.detach().log_softmax(1)", |[a]| a.log_softmax(1)).is(Fixed),
    row("logsumexp: awkward rows", AWKWARD, "a.detach().logsumexp(1)", |[a]| a.logsumexp(1)).is(Fixed),

    // Scans and sorts.
    row("cumsum", CUBE, "a.cumsum(1)", |[a]| a.cumsum(1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.cumsum(3)),
    row("cumsum: long", [real(&[2, 35])], "a.cumsum(-1)", |[a]| a.cumsum(-1)),
    row("cumprod", CUBE, "a.cumprod(-1)", |[a]| a.cumprod(-1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.cumprod(3)),
    row("cumprod: zeros", ZEROS, "a.cumprod(1)", |[a]| a.cumprod(1)),
    row("sort", CUBE, "a.sort(1)[0]", |[a]| a.sort(1, false).0)
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.sort(3, false).0),
    row("sort: positions of ties", TIES, "a.sort(dim=-1, descending=True, stable=True)[1]", |[a]| a.sort(-1, true).1),
    row("argsort", [real(&[67])], "a.argsort(dim=0, stable=True)", |[a]| a.argsort(0, false)),
    row("topk", CUBE, "a.topk(2, -1)[0]", |[a]| a.topk(2, -1, true).0)
        .refuses("cannot take 4 from axis 1 of shape [2, 3, 5]", |[a]| a.topk(4, 1, true).0),
    row("topk: positions", MATRIX, "a.argsort(dim=0, stable=True)[:1] + 0 * a.topk(1, 0)[1]",
        |[a]| a.topk(1, 0, false).1).is(Unlike("scalar")),
    row("searchsorted", [real(&[2, 7]), real(&[2, 5])], "torch.searchsorted(a.nan_to_num().sort()[0], b)",
        |[a, b]| a.nan_to_num(0.0, None, None).sort(-1, false).0.searchsorted(b, false))
        .refuses("shapes [2, 7] and [5, 2] differ", |[a, b]| a.searchsorted(&b.t(), false)),
    row("searchsorted: right", TIES, "torch.searchsorted(torch.arange(4), a, right=True)",
        |[a]| Tensor::arange(0, 4, 1, a.device()).searchsorted(a, true)),

    // Shapes.
    row("reshape", CUBE, "a.reshape(5, -1)", |[a]| a.reshape((5usize, -1)))
        .refuses("cannot turn shape [2, 3, 5] into [4, -1]", |[a]| a.reshape([4, -1]))
        .refuses("cannot turn shape [2, 3, 5] into [-1, -1]", |[a]| a.reshape([-1, -1])),
    row("flatten", CUBE, "a.flatten(1, -1)", |[a]| a.flatten(1, -1))
        .refuses("axis 2 comes after axis 0", |[a]| a.flatten(2, 0)),
    row("unflatten", [real(&[2, 6, 5])], "a.unflatten(-2, (-1, 3))", |[a]| a.unflatten(-2, [-1, 3]))
        .refuses("cannot turn axis 2 of shape [2, 6, 5] into [-1, 3]", |[a]| a.unflatten(2, [-1, 3])),
    row("size", CUBE, "torch.tensor(a.size(-2))", |[a]| Tensor::full([], a.size(-2), a.device()))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a * a.size(3)),
    row("unsqueeze", MATRIX, "a.unsqueeze(-2)", |[a]| a.unsqueeze(-2))
        .refuses("axis 3 is out of range for shape [3, 5]", |[a]| a.unsqueeze(3)),
    row("squeeze", [real(&[2, 1, 5])], "a.squeeze(1)", |[a]| a.squeeze(1)),
    row("squeeze: all", [real(&[1, 3, 1])], "a.squeeze()", |[a]| a.squeeze(..)),
    row("expand", [real(&[2, 1, 5])], "a.expand(4, -1, 3, 5)", |[a]| a.expand([4, -1, 3, 5]))
        .refuses("cannot broadcast shape [2, 1, 5] to [4, 3, 5]", |[a]| a.expand([4, 3, 5])),
    row("permute", CUBE, "a.permute(2, 0, 1)", |[a]| a.permute([2, 0, 1]))
        .refuses("[0, 0, 1] must name each axis of shape [2, 3, 5]", |[a]| a.permute([0, 0, 1])),
    row("transpose", CUBE, "a.transpose(0, -1)", |[a]| a.transpose(0, -1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.transpose(0, 3)),
    row("t", MATRIX, "a.t()", |[a]| a.t())
        .refuses("needs at most two axes", |[a]| a.unsqueeze(0).t()),
    row("movedim", CUBE, "a.movedim(-1, 0)", |[a]| a.movedim(-1, 0))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.movedim(3, 0)),
    row("contiguous", MATRIX, "a.t().contiguous()", |[a]| a.t().contiguous()),
    row("slice", CUBE, "a[-1, 1:, ::2]", |[a]| a.slice(s![-1, 1.., ..;2]))
        .refuses("position 2 is out of range for axis 0 of shape [2, 3, 5]", |[a]| a.slice(s![2]))
        .refuses("the step must be positive", |[a]| a.slice(s![..;-1]))
        .refuses("4 entries are too many for shape [2, 3, 5]", |[a]| a.slice(s![0, 0, 0, 0])),
    row("slice: ellipsis", CUBE, "a[..., 1::3]", |[a]| a.slice(s![..., 1..;3]))
        .refuses("only one entry may be `...`", |[a]| a.slice(s![..., 0, ...])),
    row("slice: new axes", CUBE, "a[None, 1, ..., None, 1:, None]", |[a]| a.slice(s![None, 1, ..., None, 1.., None])),
    row("slice_assign", [real(&[2, 3, 5]), real(&[3])], "assign(a, np.s_[:, -1, ::2], b)",
        |[a, b]| a.slice_assign(s![.., -1, ..;2], b))
        .refuses("shape [3] does not broadcast to [3, 5]", |[a, b]| a.slice_assign(s![0], b))
        .refuses("the dtypes differ", |[a, b]| a.slice_assign(s![0, .., 0], long(b))),
    row("slice_assign: a number", MATRIX, "assign(a, np.s_[1:], 1)", |[a]| a.slice_assign(s![1..], 1)),
    row("slice_assign: spare axes", [real(&[3, 5]), real(&[1, 1, 5])], "assign(a, 0, b)", |[a, b]| a.slice_assign(s![0], b)),
    row("narrow", CUBE, "a.narrow(2, -4, 3)", |[a]| a.narrow(2, -4, 3))
        .refuses("2 positions from 2 do not fit axis 1 of shape [2, 3, 5]", |[a]| a.narrow(1, 2, 2)),
    row("select", CUBE, "a.select(1, -1)", |[a]| a.select(1, -1))
        .refuses("position 3 is out of range for axis 1", |[a]| a.select(1, 3)),
    row("flip", CUBE, "a.flip(0, -1)", |[a]| a.flip([0, -1]))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.flip(3)),
    row("roll", CUBE, "a.roll(-7, -1)", |[a]| a.roll(-7, -1))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| a.roll(1, 3)),
    row("cat", [real(&[2, 3, 5]), real(&[2, 1, 5])], "torch.cat([a, b, a], 1)", |[a, b]| Tensor::cat(&[a, b, a], 1))
        .refuses("shapes [2, 3, 5] and [2, 1, 5] differ outside axis 0", |[a, b]| Tensor::cat(&[a, b], 0))
        .refuses("there are no tensors", |_| Tensor::cat(&[] as &[Tensor], 0)),
    row("cat: promoted", [real(&[3]), mask(&[2])], "torch.cat([a, b])", |[a, b]| Tensor::cat(&[a, b], 0)),
    row("cat: onto an empty vector", MATRIX, "torch.cat([torch.zeros(0), a], 1)",
        |[a]| Tensor::cat(&[&Tensor::zeros([0], a.device()), a], 1)).is(Fixed),
    row("stack", [real(&[3, 5]), real(&[3, 5])], "torch.stack([a, b], -1)", |[a, b]| Tensor::stack(&[a, b], -1))
        .refuses("shapes [3, 5] and [5, 3] differ", |[a, b]| Tensor::stack(&[a, &b.t()], 0)),
    row("split", CUBE, "joined(a.split(2, -1))", |[a]| joined(a.split(2, -1)))
        .refuses("into parts of size 0", |[a]| joined(a.split(0, 0))),
    row("split_with_sizes", CUBE, "joined(a.split([1, 0, 4], 2))", |[a]| joined(a.split_with_sizes([1, 0, 4], 2)))
        .refuses("sizes [1, 1] do not add up to axis 1 of shape [2, 3, 5]", |[a]| joined(a.split_with_sizes([1, 1], 1))),
    row("chunk", CUBE, "joined(a.chunk(4, 2))", |[a]| joined(a.chunk(4, 2)))
        .refuses("into 0 parts", |[a]| joined(a.chunk(0, 0))),
    row("chunk_exact", [real(&[2, 6])], "joined(a.split([a.size(1) // 3] * 3, 1))", |[a]| joined(a.chunk_exact::<3>(1).into()))
        .refuses("axis 1 of shape [2, 6] does not divide into 4 parts", |[a]| joined(a.chunk_exact::<4>(1).into())),
    row("unbind", CUBE, "joined(a.unbind(1))", |[a]| joined(a.unbind(1)))
        .refuses("axis 3 is out of range for shape [2, 3, 5]", |[a]| joined(a.unbind(3))),
    row("pad", CUBE, "F.pad(a, (2, -1, 0, 1), value=1)", |[a]| a.pad([2, -1, 0, 1], 1))
        .refuses("widths [1] are not a pair", |[a]| a.pad([1], 0))
        .refuses("widths [-3, -3] crop more than shape [2, 3, 5] has", |[a]| a.pad([-3, -3], 0)),
    row("pad_with", CUBE, "F.pad(a, (4, 1, 0, 2), 'reflect')", |[a]| a.pad_with([4, 1, 0, 2], PadMode::Reflect))
        .refuses("too short for Reflect padding of 5", |[a]| a.pad_with([5, 0], PadMode::Reflect)),
    row("pad_with: replicate", CUBE, "F.pad(a, (7, 1, 0, 2), 'replicate')",
        |[a]| a.pad_with([7, 1, 0, 2], PadMode::Replicate)),
    row("pad_with: circular", CUBE, "F.pad(a, (5, 1, 0, 2), 'circular')",
        |[a]| a.pad_with([5, 1, 0, 2], PadMode::Circular)),
    row("pad_with: circular and crop", CUBE, "F.pad(a, (-2, 3), 'circular')", |[a]| a.pad_with([-2, 3], PadMode::Circular)).is(Fixed),
    row("pad_with: replicate and crop", CUBE, "F.pad(a, (-2, 3), 'replicate')", |[a]| a.pad_with([-2, 3], PadMode::Replicate)).is(Fixed),
    row("pad_with: reflect and crop", CUBE, "F.pad(a, (-2, 3), 'reflect')", |[a]| a.pad_with([-2, 3], PadMode::Reflect)).is(Fixed),
    row("repeat", MATRIX, "a.repeat(2, 1, 2)", |[a]| a.repeat([2, 1, 2]))
        .refuses("[2] lacks an entry for some axis of shape [3, 5]", |[a]| a.repeat([2])),
    row("repeat_interleave", MATRIX, "a.repeat_interleave(2, 0)", |[a]| a.repeat_interleave(2, 0)),
    row("repeat_interleave_by", [real(&[2, 4]), given(&[0.0, 3.0, 0.0, 2.0], &[4])], "a.repeat_interleave(b.long(), 1)",
        |[a, b]| a.repeat_interleave_by(&long(&(b + 0.5)), 1, 5)).is(Fixed)
        .refuses("counts [4] do not fit axis 0 of shape [2, 4]", |[a, b]| a.repeat_interleave_by(&long(b), 0, 5))
        .faults("must add up to output_size", |[a, b]| a.repeat_interleave_by(&long(b), 1, 6))
        .faults("must not be negative", |[a, b]| a.repeat_interleave_by(&(long(b) - 1), 1, 1)),
    row("repeat_interleave_by: one count", MATRIX, "a.repeat_interleave(torch.tensor([2]), 0)",
        |[a]| a.repeat_interleave_by(&Tensor::full([1], 2, a.device()), 0, 6)).is(Fixed),
    row("tril", CUBE, "a.tril(1)", |[a]| a.tril(1))
        .refuses("needs 2 or more axes, but the shape is [30]", |[a]| a.flatten(0, -1).tril(0)),
    row("triu", CUBE, "a.triu(-1)", |[a]| a.triu(-1)),
    row("diagonal", CUBE, "a.diagonal(1, 0, 2)", |[a]| a.diagonal(1, 0, 2))
        .refuses("both axes are axis 2 of shape [2, 3, 5]", |[a]| a.diagonal(0, 2, -1)),
    row("diagonal: below", CUBE, "a.diagonal(-3, 2, 1)", |[a]| a.diagonal(-3, 2, 1)),
    row("trace", MATRIX, "a.trace()", |[a]| a.trace())
        .refuses("needs a matrix, but the shape is [1, 3, 5]", |[a]| a.unsqueeze(0).trace()),
    row("diag_embed", [real(&[2, 3])], "a.diag_embed()", |[a]| a.diag_embed()),
    row("unfold", [real(&[2, 9, 3])], "a.unfold(1, 4, 2)", |[a]| a.unfold(1, 4, 2))
        .refuses("windows of 4, 1 apart, do not fit axis 2 of shape [2, 9, 3]", |[a]| a.unfold(2, 4, 1)),

    // Indexing. Most samples repeat an index.
    row("index_select", [real(&[2, 3, 5]), indices(3, &[7])], "a.index_select(1, b)", |[a, b]| a.index_select(1, b))
        .refuses("must be a vector, not shape [1, 7]", |[a, b]| a.index_select(1, &b.unsqueeze(0)))
        .refuses("indices must be integers, not bool", |[a, b]| a.index_select(1, &b.gt(0)))
        .faults("index 3 is out of range for size 3", |[a, b]| a.index_select(1, &b.clamp_min(3)))
        .faults("index 4294967296 is out of range", |[a, b]| a.index_select(1, &b.full_like(1i64 << 32))),
    row("gather", [real(&[3, 5]), indices(5, &[2, 7])], "a.gather(-1, b)", |[a, b]| a.gather(-1, b))
        .refuses("index [2, 7] does not fit within shape [3, 5] outside axis 0", |[a, b]| a.gather(0, b))
        .faults("index -1 is out of range for size 5", |[a, b]| a.gather(1, &b.clamp_max(-1))),
    row("scatter", SCATTER, "last_wins(a, b, c)", |[a, b, c]| a.scatter(-1, b, c))
        .refuses("index [2, 7] does not fit within source [3, 5]", |[a, b, _]| a.scatter(1, b, a))
        .refuses("the dtypes differ", |[a, b, _]| a.scatter(1, b, b))
        .faults("index 5 is out of range for size 5", |[a, b, c]| a.scatter(1, &b.full_like(5), c)),
    row("scatter: a number", [real(&[5, 3]), indices(5, &[2, 3])], "a.scatter(0, b, 1)", |[a, b]| a.scatter(0, b, 1)),
    row("scatter_add", SCATTER, "a.scatter_add(-1, b, c)", |[a, b, c]| a.scatter_add(-1, b, c))
        .faults("index 5 is out of range for size 5", |[a, b, c]| a.scatter_add(1, &b.full_like(5), c)),
    row("scatter_reduce: sum with self", SCATTER, "a.scatter_reduce(-1, b, c, 'sum', include_self=True)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Sum, true))
        .faults("index 5 is out of range", |[a, b, c]| a.scatter_reduce(1, &b.full_like(5), c, Sum, true)),
    row("scatter_reduce: sum", SCATTER, "a.scatter_reduce(-1, b, c, 'sum', include_self=False)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Sum, false)),
    row("scatter_reduce: prod with self", SCATTER, "a.scatter_reduce(-1, b, c, 'prod', include_self=True)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Prod, true)),
    row("scatter_reduce: prod", SCATTER, "a.scatter_reduce(-1, b, c, 'prod', include_self=False)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Prod, false)),
    row("scatter_reduce: mean with self", SCATTER, "a.scatter_reduce(-1, b, c, 'mean', include_self=True)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Mean, true)).is(Unlike("u8")).is(Unlike("bool")),
    row("scatter_reduce: mean", SCATTER, "a.scatter_reduce(-1, b, c, 'mean', include_self=False)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Mean, false)).is(Unlike("u8")).is(Unlike("bool")),
    row("scatter_reduce: amax with self", SCATTER, "a.scatter_reduce(-1, b, c, 'amax', include_self=True)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Max, true)),
    row("scatter_reduce: amax", SCATTER, "a.scatter_reduce(-1, b, c, 'amax', include_self=False)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Max, false)),
    row("scatter_reduce: amin", SCATTER, "a.scatter_reduce(-1, b, c, 'amin', include_self=False)",
        |[a, b, c]| a.scatter_reduce(-1, b, c, Min, false)),
    row("scatter_reduce: product of zeros", [positive(&[3, 2]), indices(2, &[3, 4]), ZEROS[0]], "a.scatter_reduce(1, b, c, 'prod')",
        |[a, b, c]| a.scatter_reduce(1, b, c, Prod, true)).is(Fixed),
    row("scatter_reduce: ties", [given(&[1.0; 4], &[2, 2]), indices(2, &[2, 4]), TIES[0]], "a.scatter_reduce(1, b, c, 'amin')",
        |[a, b, c]| a.scatter_reduce(1, b, c, Min, true)).is(Kinked).is(Fixed),
    row("index_add", [real(&[2, 3, 5]), indices(3, &[7]), real(&[2, 7, 5])], "a.index_add(1, b, c)",
        |[a, b, c]| a.index_add(1, b, c)).is(Unlike("empty 3"))
        .refuses("source [2, 7, 5] does not fit 7 positions of axis 2 of shape [2, 3, 5]", |[a, b, c]| a.index_add(2, b, c))
        .faults("index 3 is out of range for size 3", |[a, b, c]| a.index_add(1, &b.full_like(3), c)),
    row("index", [real(&[2, 3, 5]), indices(3, &[4, 1]), indices(5, &[6])], "a[:, b, -1 - c]",
        |[a, b, c]| a.index(&[None, Some(b), Some(&(-1 - c))]))
        .refuses("shapes [1, 4] and [6] do not broadcast", |[a, b, c]| a.index(&[&b.t(), c]))
        .refuses("lists a mask's rows", |[a, _, c]| a.index(&[&c.gt(0)]))
        .refuses("at most 3 entries for shape [2, 3, 5]", |[a, _, c]| a.index(&[c; 4]))
        .faults("index -3 is out of range for size 2", |[a, _, c]| a.index(&[&c.full_like(-3)])),
    row("index: apart", [real(&[2, 3, 5]), indices(2, &[4, 1]), indices(5, &[6])], "a[b, :, c]",
        |[a, b, c]| a.index(&[Some(b), None, Some(c)])),
    row("index_put", [real(&[2, 3, 5]), indices(2, &[7]), indices(3, &[7]), real(&[5])], "a.index_put((b, c), d, True)",
        |[a, b, c, d]| a.index_put(&[b, c], d, true))
        .refuses("shape [5] does not broadcast to [7]", |[a, b, _, d]| a.index_put(&[b, b, b], d, true))
        .faults("index 2 is out of range for size 2", |[a, b, _, _]| a.index_put(&[&b.full_like(2)], 0, false)),
    row("index_put: apart", [real(&[2, 3, 5]), real(&[2, 3])], "assign(a, np.s_[[0, 1], :, [0, 1]], b)",
        |[a, b]| {
            let both = &Tensor::arange(0, 2, 1, a.device());
            a.index_put(&[Some(both), None, Some(both)], b, false)
        }).is(Fixed),
    row("masked_select", [real(&[2, 3, 5]), mask(&[3, 5])], "a.masked_select(b)",
        |[a, b]| a.masked_select(b).unwrap()).is(Ragged)
        .refuses("shapes [2, 3, 5] and [5, 3]", |[a, b]| a.masked_select(&b.t()).unwrap())
        .refuses("the mask must be bool", |[a, _]| a.masked_select(a).unwrap()),
    row("nonzero", SPARSE, "a.nonzero()", |[a]| a.nonzero().unwrap()).is(Ragged),

    // Products.
    row("matmul", [real(&[3, 5]), real(&[5, 4])], "a @ b", |[a, b]| a.matmul(b)).is(FloatsOnly)
        .refuses("cannot multiply shapes [3, 5] and [3, 5]", |[a, _]| a.matmul(a))
        .refuses("the dtypes differ", |[a, b]| a.matmul(&b.to_dtype(DType::F16))),
    row("matmul: unequal ranks", [real(&[2, 1, 3, 5]), real(&[3, 5, 4])], "a @ b", |[a, b]| a.matmul(b))
        .is(FloatsOnly),
    row("matmul: batch by matrix", [real(&[2, 3, 5]), real(&[5, 4])], "a @ b", |[a, b]| a.matmul(b)).is(FloatsOnly),
    row("matmul: vector by batch", [real(&[5]), real(&[2, 5, 4])], "a @ b", |[a, b]| a.matmul(b)).is(FloatsOnly),
    row("matmul: batch by vector", [real(&[2, 3, 5]), real(&[5])], "a @ b", |[a, b]| a.matmul(b)).is(FloatsOnly),
    row("matmul: vectors", [real(&[5]), real(&[5])], "a @ b", |[a, b]| a.matmul(b)).is(FloatsOnly),
    row("linear", LAYER, "F.linear(a, b, c)", |[a, b, c]| a.linear(b, Some(c))).is(FloatsOnly)
        .refuses("input [7] does not fit weight [7, 5]", |[_, b, c]| c.linear(b, None))
        .refuses("bias [7, 5] does not fit weight [7, 5]", |[a, b, _]| a.linear(b, Some(b))),
    row("linear: no bias", [real(&[5]), real(&[7, 5])], "F.linear(a, b)", |[a, b]| a.linear(b, None)).is(FloatsOnly),
    row("linear_activation: relu", LAYER, "F.relu(F.linear(a, b, c))",
        |[a, b, c]| a.linear_activation(b, Some(c), Activation::Relu)).is(FloatsOnly),
    row("linear_activation: gelu", LAYER, "F.gelu(F.linear(a, b, c))",
        |[a, b, c]| a.linear_activation(b, Some(c), Activation::Gelu)).is(FloatsOnly),
    row("linear_activation: silu", LAYER, "F.silu(F.linear(a, b, c))",
        |[a, b, c]| a.linear_activation(b, Some(c), Activation::Silu)).is(FloatsOnly),
    row("linear_activation: tanh", [real(&[2, 3, 5]), between(-0.5, 0.5, &[7, 5]), real(&[7])], "F.linear(a, b, c).tanh()",
        |[a, b, c]| a.linear_activation(b, Some(c), Activation::Tanh)).is(FloatsOnly),
    row("linear_activation: sigmoid", LAYER, "F.linear(a, b, c).sigmoid()",
        |[a, b, c]| a.linear_activation(b, Some(c), Activation::Sigmoid)).is(FloatsOnly),
    row("dot_general", [real(&[3, 2, 5, 4]), real(&[4, 7, 3, 2])], "torch.einsum('ibmj,jnib->bmn', a, b)",
        |[a, b]| a.dot_general(b, ([0, -1], [2, 0]), ([1], [3]))).is(FloatsOnly)
        .refuses("axes [0] of shape [3, 2, 5, 4] do not pair with axes [0] of shape [4, 7, 3, 2]", |[a, b]| a.dot_general(b, ([0], [0]), ([], [])))
        .refuses("axes [1] of shape [3, 2, 5, 4] do not pair", |[a, b]| a.dot_general(b, ([1], [3]), ([1], [3]))),
    row("tensordot", [real(&[2, 3, 5]), real(&[5, 4, 2])], "torch.tensordot(a, b, ([2, 0], [0, 2]))",
        |[a, b]| a.tensordot(b, ([2, 0], [0, 2]))).is(FloatsOnly)
        .refuses("axes [2, 0] of shape [2, 3, 5] do not pair with axes [0]", |[a, b]| a.tensordot(b, ([2, 0], [0]))),
    row("outer", [real(&[3]), real(&[5])], "a.outer(b)", |[a, b]| a.outer(b))
        .refuses("needs two vectors, not shapes [3] and [1, 5]", |[a, b]| a.outer(&b.unsqueeze(0))),
    row("einsum", [real(&[2, 3, 5]), real(&[2, 5, 4])], "torch.einsum('bij,bjk->kbi', a, b)",
        |[a, b]| Tensor::einsum("bij,bjk->kbi", &[a, b])).is(FloatsOnly)
        .refuses("shapes [[2, 3, 5], [2, 5, 4]]: label j has sizes 5 and 4", |[a, b]| Tensor::einsum("bij,bkj", &[a, b]))
        .refuses("it names 1 operands, but there are 2", |[a, b]| Tensor::einsum("bij", &[a, b]))
        .refuses("\"ij\" does not fit shape [2, 3, 5]", |[a, b]| Tensor::einsum("ij,bjk", &[a, b]))
        .refuses("no operand has the result's label z", |[a, b]| Tensor::einsum("bij,bjk->z", &[a, b]))
        .refuses("the result repeats label i", |[a, b]| Tensor::einsum("bij,bjk->ii", &[a, b]))
        .refuses("'.' is neither a letter", |[a, b]| Tensor::einsum("..ij,bjk", &[a, b]))
        .refuses("label i has sizes 3 and 5", |[a, b]| Tensor::einsum("bii,bjk", &[a, b])),
    row("einsum: implicit", [real(&[3, 5]), real(&[4, 5])], "torch.einsum('kj, Aj', a, b)",
        |[a, b]| Tensor::einsum("kj, Aj", &[a, b])).is(FloatsOnly),
    row("einsum: ellipsis", [real(&[3, 2, 1, 5]), real(&[4, 5, 2])], "torch.einsum('i...j,...jk->k...i', a, b)",
        |[a, b]| Tensor::einsum("i...j,...jk->k...i", &[a, b])).is(FloatsOnly),
    row("einsum: trace", [real(&[3, 3])], "torch.einsum('ii', a)", |[a]| Tensor::einsum("ii", &[a])),
    row("einsum: diagonals", [real(&[3, 2, 3]), real(&[2, 4, 4])], "torch.einsum('iji,jkk->ij', a, b)",
        |[a, b]| Tensor::einsum("iji,jkk->ij", &[a, b])).is(Unlike("i32")).is(Unlike("u8")).is(Unlike("bool")),
    row("einsum: broadcast label", [real(&[3, 1]), real(&[3, 5])], "torch.einsum('ij,ij->i', a, b)",
        |[a, b]| Tensor::einsum("ij,ij->i", &[a, b])).is(Unlike("i32")).is(Unlike("u8")).is(Unlike("bool")),
    row("einsum: summed ellipsis", [real(&[2, 3, 5])], "torch.einsum('...i->i', a)",
        |[a]| Tensor::einsum("...i->i", &[a])),
    row("einsum: four", [real(&[2, 3]), real(&[5, 4]), real(&[3, 5]), real(&[4])], "torch.einsum('ab,cd,bc,d->a', a, b, c, d)",
        |[a, b, c, d]| Tensor::einsum("ab,cd,bc,d->a", &[a, b, c, d])).is(FloatsOnly),
    row("einsum: shared by three", [real(&[2, 3]), real(&[2, 5]), real(&[2, 3, 5])], "torch.einsum('bi,bj,bij->b', a, b, c)",
        |[a, b, c]| Tensor::einsum("bi,bj,bij->b", &[a, b, c])).is(FloatsOnly),

    // Convolution, pooling and resizing.
    row("conv1d", [real(&[2, 3, 11]), real(&[5, 3, 4]), real(&[5])], "F.conv1d(a, b, c, 2, 3, 2)",
        |[a, b, c]| a.conv1d(b, Some(c), &conv().stride(2).padding(3).dilation(2))).is(FloatsOnly)
        .is(Unlike("empty 3"))
        .refuses("input [2, 3, 11] and weight [5, 3, 4] leave no output", |[a, b, _]| a.conv1d(b, None, &conv().dilation(4)))
        .refuses("stride [1, 2] does not fit 1 spatial axes", |[a, b, _]| a.conv1d(b, None, &conv().stride([1, 2])))
        .refuses("stride must be from 1", |[a, b, _]| a.conv1d(b, None, &conv().stride(0))),
    row("conv1d: same, unbatched", [real(&[3, 7]), real(&[2, 3, 4])], "F.conv1d(a, b, padding='same')",
        |[a, b]| a.conv1d(b, None, &conv().same_padding())).is(FloatsOnly).is(Unlike("empty 3"))
        .refuses("same_padding needs a stride of 1", |[a, b]| a.conv1d(b, None, &conv().same_padding().stride(2))),
    row("conv2d", [real(&[2, 4, 5, 7]), real(&[6, 2, 3, 2]), real(&[6])], "F.conv2d(a, b, c, (2, 1), (1, 0), (1, 3), 2)",
        |[a, b, c]| a.conv2d(b, Some(c), &conv().stride([2, 1]).padding([1, 0]).dilation([1, 3]).groups(2)))
        .is(FloatsOnly)
        .refuses("input [2, 4, 5, 7] does not fit weight [6, 2, 3, 2] in 1 groups", |[a, b, _]| a.conv2d(b, None, &conv()))
        .refuses("in 0 groups", |[a, b, _]| a.conv2d(b, None, &conv().groups(0)))
        .refuses("bias [3] does not fit weight", |[a, b, c]| a.conv2d(b, Some(&c.narrow(0, 0, 3)), &conv().groups(2)))
        .refuses("needs channels and 2 spatial axes", |[_, b, c]| c.conv2d(b, None, &conv())),
    row("conv2d: depthwise", [real(&[2, 3, 4, 5]), real(&[3, 1, 2, 2])], "F.conv2d(a, b, None, 3, 1, 1, 3)",
        |[a, b]| a.conv2d(b, None, &conv().stride(3).padding(1).groups(3))).is(FloatsOnly),
    row("conv2d: pointwise", [real(&[2, 2, 8, 9]), real(&[1, 2, 1, 1])], "F.conv2d(a, b)",
        |[a, b]| a.conv2d(b, None, &conv())).is(Fixed),
    row("conv3d", [real(&[1, 2, 3, 4, 5]), real(&[3, 2, 2, 3, 2])], "F.conv3d(a, b, None, (1, 1, 2))",
        |[a, b]| a.conv3d(b, None, &conv().stride([1, 1, 2]))).is(FloatsOnly).is(Unlike("empty 2")),
    row("conv_transpose1d", [real(&[2, 3, 5]), real(&[3, 4, 2])], "F.conv_transpose1d(a, b, None, 1, 0, 2, 1, 3)",
        |[a, b]| a.conv_transpose1d(b, None, &conv().dilation(3).output_padding(2))).is(FloatsOnly),
    row("conv_transpose2d", [real(&[2, 4, 3, 2]), real(&[4, 3, 3, 2]), real(&[6])], "F.conv_transpose2d(a, b, c, (2, 3), (1, 0), (1, 0), 2, (1, 2))",
        |[a, b, c]| {
            let options = conv().stride([2, 3]).padding([1, 0]).output_padding([1, 0]).groups(2).dilation([1, 2]);
            a.conv_transpose2d(b, Some(c), &options)
        }).is(FloatsOnly)
        .refuses("must be less than the stride", |[a, b, _]| a.conv_transpose2d(b, None, &conv().output_padding(1)))
        .refuses("leave no output", |[a, b, _]| a.conv_transpose2d(b, None, &conv().padding(3))),
    row("max_pool1d", SIGNALS, "F.max_pool1d(a, 3, 2, 1, 2)",
        |[a]| a.max_pool1d(pool(3).stride(2).padding(1).dilation(2))),
    row("max_pool2d", IMAGES, "F.max_pool2d(a, (3, 2), 2, 1, 1, True)",
        |[a]| a.max_pool2d(pool([3, 2]).stride(2).padding(1).ceil_mode(true)))
        .refuses("windows of [6, 6] do not fit shape [2, 3, 4, 7]", |[a]| a.max_pool2d(6))
        .refuses("padding [2, 2] is over half of kernel_size [3, 3]", |[a]| a.max_pool2d(pool(3).padding(2))),
    row("max_pool2d: ties", TIES, "F.max_pool2d(a[None], 2, 1)", |[a]| a.unsqueeze(0).max_pool2d(pool(2).stride(1)))
        .is(Kinked).is(Fixed),
    row("avg_pool1d", SIGNALS, "F.avg_pool1d(a, 2)", |[a]| a.avg_pool1d(2)).is(FloatsOnly)
        .refuses("only max pooling takes a dilation", |[a]| a.avg_pool1d(pool(2).dilation(2))),
    row("avg_pool2d", IMAGES, "F.avg_pool2d(a, 3, 2, 1, True)",
        |[a]| a.avg_pool2d(pool(3).stride(2).padding(1).ceil_mode(true))).is(FloatsOnly),
    row("avg_pool2d: padding not counted", IMAGES, "F.avg_pool2d(a, 3, 2, 1, True, False)",
        |[a]| a.avg_pool2d(pool(3).stride(2).padding(1).ceil_mode(true).count_include_pad(false))).is(FloatsOnly),
    row("adaptive_max_pool1d", SIGNALS, "F.adaptive_max_pool1d(a, 4)", |[a]| a.adaptive_max_pool1d(4)),
    row("adaptive_max_pool2d", IMAGES, "F.adaptive_max_pool2d(a, (2, 5))", |[a]| a.adaptive_max_pool2d([2, 5])),
    row("adaptive_avg_pool1d", SIGNALS, "F.adaptive_avg_pool1d(a, 13)", |[a]| a.adaptive_avg_pool1d(13)),
    row("adaptive_avg_pool2d", IMAGES, "F.adaptive_avg_pool2d(a, (1, 5))", |[a]| a.adaptive_avg_pool2d([1, 5]))
        .refuses("output_size must be from 1", |[a]| a.adaptive_avg_pool2d(0)),
    row("interpolate", [real(&[2, 1, 4, 7])], "F.interpolate(a, (6, 5), mode='nearest')",
        |[a]| a.interpolate([6, 5], Interpolation::Nearest))
        .refuses("needs channels and 4 spatial axes", |[a]| a.interpolate([1; 4], Interpolation::Nearest)),
    row("interpolate: nearest exact", [real(&[2, 1, 4, 7])], "F.interpolate(a, (6, 5), mode='nearest-exact')",
        |[a]| a.interpolate([6, 5], Interpolation::NearestExact)),
    row("interpolate: bilinear", [real(&[2, 1, 4, 7])], "F.interpolate(a, (6, 5), mode='bilinear')",
        |[a]| a.interpolate([6, 5], Interpolation::Bilinear)).is(FloatsOnly),
    row("interpolate: corners aligned", [real(&[2, 1, 4, 7])], "F.interpolate(a, (6, 5), mode='bilinear', align_corners=True)",
        |[a]| a.interpolate([6, 5], corners(Interpolation::Bilinear))).is(FloatsOnly)
        .refuses("align_corners needs a linear or cubic mode, not Nearest", |[a]| a.interpolate([6, 5], corners(Interpolation::Nearest))),

    // Norms and losses.
    row("rms_norm", [real(&[5, 7, 3]), real(&[3])], "F.rms_norm(a, b.shape, b, 1e-3)", |[a, b]| a.rms_norm(Some(b), 1e-3))
        .refuses("input [5, 3, 7] does not fit weight [3]", |[a, b]| a.transpose(1, 2).rms_norm(Some(b), 0.1)),
    row("layer_norm", [real(&[2, 3, 5]), real(&[5]), real(&[5])], "F.layer_norm(a, b.shape, b, c, 1e-3)",
        |[a, b, c]| a.layer_norm(Some(b), Some(c), 1e-3))
        .refuses("input [2, 3, 5] does not fit bias [2, 3, 5]", |[a, _, _]| a.layer_norm(None, Some(a), 0.1)),
    row("layer_norm: plain", MATRIX, "F.layer_norm(a, a.shape[-1:])", |[a]| a.layer_norm(None, None, 1e-5))
        .refuses("eps must not be negative", |[a]| a.layer_norm(None, None, -1.0)),
    row("cross_entropy", [real(&[4, 19]), indices(19, &[4])], "F.cross_entropy(a, b)",
        |[a, b]| nn::cross_entropy(a, b))
        .refuses("logits [19, 4] do not fit labels [4]", |[a, b]| nn::cross_entropy(&a.t(), b))
        .refuses("labels must be integers", |[a, b]| nn::cross_entropy(a, &(b * 1.0)))
        .faults("index 19 is out of range for size 19", |[a, b]| nn::cross_entropy(a, &b.full_like(19))),
    row("cross_entropy: each", [real(&[2, 3, 5]), indices(3, &[2, 5])], "F.cross_entropy(a, b, reduction='none')",
        |[a, b]| CrossEntropyLoss::new().reduction(Reduction::None).forward(a, b)),
    row("cross_entropy: sum", [real(&[5]), indices(5, &[])], "F.cross_entropy(a, b, reduction='sum')",
        |[a, b]| CrossEntropyLoss::new().reduction(Reduction::Sum).forward(a, b)),
    row("cross_entropy: awkward rows", [AWKWARD[0], indices(1, &[6])], "F.cross_entropy(a.detach(), b, reduction='none')",
        |[a, b]| CrossEntropyLoss::new().reduction(Reduction::None).forward(a, b)).is(Fixed),
    row("linear_cross_entropy", [real(&[2, 3, 5]), real(&[7, 5]), real(&[7]), indices(7, &[2, 3])],
        "F.cross_entropy(F.linear(a, b, c).reshape(d.numel(), len(b)), d.flatten())",
        |[a, b, c, d]| nn::linear_cross_entropy(a, b, Some(c), d)).is(FloatsOnly)
        .refuses("input [7] does not fit weight [7, 5]", |[_, b, c, d]| nn::linear_cross_entropy(c, b, None, d))
        .refuses("bias [7, 5] does not fit weight [7, 5]", |[a, b, _, d]| nn::linear_cross_entropy(a, b, Some(b), d))
        .refuses("input [2, 3, 5] does not fit labels [3, 2]", |[a, b, _, d]| nn::linear_cross_entropy(a, b, None, &d.t()))
        .refuses("labels must be integers", |[a, b, _, d]| nn::linear_cross_entropy(a, b, None, &(d * 1.0)))
        .refuses("the dtypes differ", |[a, b, _, d]| nn::linear_cross_entropy(a, &b.to_dtype(DType::F16), None, d))
        .refuses("class weights [7, 5] do not fit", |[a, b, _, d]| CrossEntropyLoss::new().weight(b).forward_linear(a, b, None, d))
        .faults("index 7 is out of range for size 7", |[a, b, _, d]| nn::linear_cross_entropy(a, b, None, &d.full_like(7))),
    row("mse_loss", [real(&[3, 5]), real(&[3, 5])], "F.mse_loss(a, b)", |[a, b]| nn::mse_loss(a, b))
        .refuses("shapes [3, 5] and [1, 3, 5] differ", |[a, b]| nn::mse_loss(a, &b.unsqueeze(0))),
    row("cross_entropy: ignored", [real(&[9, 3]), indices(3, &[9])], "F.cross_entropy(a, b.masked_fill(b == 1, -100))",
        |[a, b]| nn::cross_entropy(a, &b.masked_fill(&b.eq(1), -100)))
        .faults("index -1 is out of range for size 3", |[a, b]| nn::cross_entropy(a, &b.full_like(-1))),
    row("cross_entropy: options", [real(&[2, 3, 5]), indices(3, &[2, 5]), indices(9, &[3])],
        "F.cross_entropy(a, b, c.double() + 1, ignore_index=1, label_smoothing=0.2)",
        |[a, b, c]| CrossEntropyLoss::new().weight(&(c + 1)).ignore_index(1).label_smoothing(0.2).forward(a, b))
        .is(Fixed)
        .refuses("weight [2] does not fit logits", |[a, b, c]| CrossEntropyLoss::new().weight(&c.narrow(0, 0, 2)).forward(a, b))
        .refuses("must be from 0 to 1, but is 2", |[a, b, _]| CrossEntropyLoss::new().label_smoothing(2.0).forward(a, b)),
    row("cross_entropy: probabilities", [real(&[2, 3, 5]), between(0.0, 1.0, &[2, 3, 5])],
        "F.cross_entropy(a, b, torch.tensor([1., 3., 2.]).double(), label_smoothing=0.2)",
        |[a, b]| CrossEntropyLoss::new().weight(&Tensor::from_slice(&[1, 3, 2], [3], a.device())).label_smoothing(0.2)
            .forward(a, b)).is(Fixed),
    row("l1_loss", ALIKE, "F.l1_loss(a, b)", |[a, b]| nn::l1_loss(a, b))
        .refuses("shapes [3, 5] and [5, 3] differ", |[a, b]| nn::l1_loss(a, &b.t())),
    row("huber_loss", ALIKE, "F.huber_loss(a, b, delta=1.5)", |[a, b]| nn::huber_loss(a, b, 1.5))
        .refuses("delta must be positive, but is 0", |[a, b]| nn::huber_loss(a, b, 0.0)),
    row("nll_loss", [real(&[2, 3, 5]), indices(3, &[2, 5])], "F.nll_loss(a, b)", |[a, b]| nn::nll_loss(a, b))
        .refuses("log-probabilities [2, 3, 5] do not fit labels [5, 2]", |[a, b]| nn::nll_loss(a, &b.t()))
        .refuses("weight [5] does not fit", |[a, b]| NllLoss::new().weight(&b.select(0, 0)).forward(a, b))
        .faults("index 3 is out of range for size 3", |[a, b]| nn::nll_loss(a, &b.full_like(3))),
    row("binary_cross_entropy", [between(0.05, 0.95, &[3, 5]), between(0.0, 1.0, &[3, 5])],
        "F.binary_cross_entropy(a, b)", |[a, b]| nn::binary_cross_entropy(a, b)).is(Unlike("nan")).is(Unlike("inf"))
        .refuses("shapes [3, 5] and [5, 3] differ", |[a, b]| nn::binary_cross_entropy(a, &b.t()))
        .refuses("shape [5, 3] does not broadcast", |[a, b]| BceLoss::new().weight(&b.t()).forward(a, b))
        .faults("an input is not between 0 and 1", |[a, b]| nn::binary_cross_entropy(&(a * f32::NAN), b))
        .faults("an input is not between 0 and 1", |[a, b]| nn::binary_cross_entropy(&(a + 0.5), b)),
    row("binary_cross_entropy_with_logits", [between(-30.0, 30.0, &[3, 5]), between(0.0, 1.0, &[3, 5])],
        "F.binary_cross_entropy_with_logits(a, b)", |[a, b]| nn::binary_cross_entropy_with_logits(a, b)).is(Unlike("inf"))
        .refuses("shapes [3, 5] and [5, 3] differ", |[a, b]| nn::binary_cross_entropy_with_logits(a, &b.t())),
    row("binary_cross_entropy_with_logits: weights", [real(&[3, 5]), between(0.0, 1.0, &[3, 5])],
        "F.binary_cross_entropy_with_logits(a, b, torch.arange(3.)[:, None], reduction='none', pos_weight=torch.arange(5.))",
        |[a, b]| BceWithLogitsLoss::new().weight(&Tensor::arange(0, 3, 1, a.device()).unsqueeze(1))
            .pos_weight(&Tensor::arange(0, 5, 1, a.device())).reduction(Reduction::None).forward(a, b)).is(Fixed)
        .refuses("shape [5, 3] does not broadcast", |[a, b]| BceWithLogitsLoss::new().weight(&a.t()).forward(a, b)),
    row("kl_div", [real(&[3, 5]), between(0.1, 1.0, &[3, 5])], "F.kl_div(a, b)", |[a, b]| nn::kl_div(a, b))
        .refuses("shapes [3, 5] and [5, 3] differ", |[a, b]| nn::kl_div(a, &b.t())),
    row("kl_div: logarithms", ALIKE, "F.kl_div(a, b, reduction='batchmean', log_target=True)",
        |[a, b]| KlDivLoss::new().log_target(true).reduction(Reduction::BatchMean).forward(a, b)).is(Fixed),

    // Attention. `attention.rs` tries more sizes.
    row("scaled_dot_product_attention", HEADS, "F.scaled_dot_product_attention(a, b, c, is_causal=True, enable_gqa=True)",
        |[a, b, c]| a.scaled_dot_product_attention(b, c, &attention().causal(true)))
        .is(Unlike("nan")).is(Unlike("inf")).is(Unlike("empty 3"))
        .refuses("keys [2, 3, 7, 8] and values [2, 3, 7, 4] do not fit", |[a, b, c]| a.scaled_dot_product_attention(c, b, &attention()))
        .refuses("does not broadcast to the scores", |[a, b, c]| a.scaled_dot_product_attention(b, c, &attention().mask(a))),
    row("scaled_dot_product_attention: masked", [real(&[2, 5, 3]), real(&[2, 7, 3]), real(&[2, 7, 2]), mask(&[5, 7])],
        "F.scaled_dot_product_attention(a, b, c, d, scale=0.7)",
        |[a, b, c, d]| a.scaled_dot_product_attention(b, c, &attention().mask(d).scale(0.7))).is(Fixed),
    row("scaled_dot_product_attention: bias", [real(&[2, 5, 3]), real(&[2, 7, 3]), real(&[2, 7, 2]), real(&[2, 1, 7])],
        "F.scaled_dot_product_attention(a, b, c, d)",
        |[a, b, c, d]| a.scaled_dot_product_attention(b, c, &attention().mask(d))).is(Fixed),
]}

// `scripts/fixtures.py` has twins of the helpers that PyTorch's side of a row names.

/// Random draws for one statistic.
pub const N: usize = 100_000;

pub fn rng(beside: &Tensor) -> Generator {
    Generator::new(0, beside.device())
}

pub fn moments(draws: Tensor) -> Tensor {
    Tensor::stack(&[draws.mean(..), draws.square().mean(..), draws.abs().pow(3).mean(..)], 0)
}

/// How often each of 0 to 4 was drawn.
fn shares(draws: Tensor) -> Tensor {
    draws.one_hot(5).sum(0) / N
}

fn long(x: &Tensor) -> Tensor {
    x.to_dtype(DType::I64)
}

fn whole(x: &Tensor) -> Tensor {
    if x.dtype().is_float() { x.gt(0) } else { x.clone() }
}

fn attention() -> AttentionOptions {
    AttentionOptions::new()
}

fn conv() -> ConvOptions {
    ConvOptions::new()
}

fn corners(mode: Interpolation) -> InterpolateOptions {
    InterpolateOptions::new(mode).align_corners(true)
}

fn pool(kernel_size: impl Sizes) -> PoolOptions {
    PoolOptions::new(kernel_size)
}
