//! The spellings that `docs/pytorch.md` gives in place of an op. They are made of ops that have rows, so each needs only its
//! values and gradients checked.

use std::f64::consts::{LN_2, LN_10, PI};

use tapegrad::prelude::*;
use tapegrad::{ScatterReduction, linalg, nn};

use super::samples::{Input, between, given, indices, positive, real};
use super::{Row, Trait, joined, row};
use crate::support::*;

const INF: f32 = f32::INFINITY;
const MATRIX: Input = real(&[3, 5]);
const ONE: [Input; 1] = [MATRIX];
const TWO: [Input; 2] = [MATRIX; 2];
const THREE: [Input; 3] = [MATRIX; 3];
const POSITIVE: [Input; 1] = [positive(&[3, 5])];
const VECTOR: [Input; 1] = [real(&[5])];
const VECTORS: [Input; 2] = [real(&[5]); 2];
const SQUARE: [Input; 1] = [given(&[2.0, 0.5, -1.0, 1.5], &[2, 2])];
const IMAGES: [Input; 1] = [real(&[2, 6, 2, 3])];
const ODD: [Input; 1] = [given(&[0.0, -1.0, 2.0, INF, -INF, f32::NAN], &[2, 3])];
const ODD_PAIR: [Input; 2] = [ODD[0], given(&[0.5, f32::NAN, 1.0, 0.0, 3.0, 2.0], &[2, 3])];
const GAPS: [Input; 1] = [given(&[0.5, f32::NAN, 1.0, 0.0, 3.0, 2.0], &[2, 3])];
const ZERO_ROW: [Input; 1] = [given(&[0.0, 0.0, 3.0, 4.0, 1.0, -0.5], &[3, 2])];
const EDGES: [Input; 2] = [MATRIX, given(&[-1.0, 0.0, 1.5], &[3])];
const WITH_INDICES: [Input; 2] = [MATRIX, indices(15, &[3, 5])];
const MATMUL: [Input; 3] = [MATRIX, real(&[3, 2]), real(&[2, 5])];
const MATVEC: [Input; 3] = [real(&[3]), MATRIX, real(&[5])];
const BATCHED: [Input; 3] = [MATRIX, real(&[4, 3, 2]), real(&[4, 2, 5])];
const OUTER: [Input; 3] = [MATRIX, real(&[3]), real(&[5])];
const BILINEAR: [Input; 3] = [MATRIX, real(&[3, 2]), real(&[4, 5, 2])];
const PUT: [Input; 3] = [MATRIX, indices(15, &[7]), real(&[7])];
const DIAGONAL: [Input; 2] = [real(&[3, 3]), real(&[3])];
const REDUCED: [Input; 3] = [MATRIX, indices(3, &[4]), real(&[4, 5])];
const SIGNS: [Input; 2] = [real(&[6]), given(&[1.0, -1.0, -1.0, 1.0, -1.0, -1.0], &[6])];
const CHANCES: [Input; 2] = [MATRIX, between(0.0, 1.0, &[3, 5])];
const LABELS: [Input; 2] = [MATRIX, indices(5, &[3])];

/// What a spelling gives: a tensor, or two where PyTorch has a tuple.
trait Results {
    fn into_one(self) -> Tensor;
}

impl Results for Tensor {
    fn into_one(self) -> Tensor {
        self
    }
}

impl Results for [Tensor; 2] {
    fn into_one(self) -> Tensor {
        joined(self.into())
    }
}

macro_rules! spellings {
    ($($inputs:ident, $torch:literal, [$($name:ident),+] $ours:expr;)*) => {
        /// Each one's row, and its code.
        const SPELLINGS: &[(fn() -> Row, &str)] = &[$((
            || {
                fn spelled([$($name),+]: &[Tensor; $inputs.len()]) -> tapegrad::Result<Tensor> {
                    Ok($ours.into_one())
                }
                row($torch, $inputs, $torch, |inputs| spelled(inputs).unwrap()).is(Trait::Fixed).0
            },
            stringify!($ours),
        )),*];
    };
}

spellings! {
    // Elementwise.
    THREE, "torch.addcdiv(a, b, c, value=2)", [a, b, c] a + 2 * b / c;
    THREE, "torch.addcmul(a, b, c, value=2)", [a, b, c] a + 2 * b * c;
    THREE, "torch.lerp(a, b, c)", [a, b, c] a + c * (b - a);
    ONE, "torch.deg2rad(a)", [a] a * (PI / 180.0);
    ONE, "torch.rad2deg(a)", [a] a * (180.0 / PI);
    ONE, "torch.exp2(a)", [a] a.full_like(2).pow(a);
    WITH_INDICES, "torch.ldexp(a, b)", [a, b] a * a.full_like(2).pow(b);
    TWO, "torch.logaddexp2(a, b)", [a, b] (a * LN_2).logaddexp(b * LN_2) / LN_2;
    ONE, "torch.frac(a)", [a] a - a.trunc();
    TWO, "torch.hypot(a, b)", [a, b] Tensor::complex(a, b).abs();
    ODD_PAIR, "torch.heaviside(a, b)", [a, b] a.eq(0).where_(b, a.gt(0));
    ODD_PAIR, "torch.fmax(a, b)", [a, b] (a.isnan() | a.lt(b)).where_(b, a);
    ODD_PAIR, "torch.fmin(a, b)", [a, b] (a.isnan() | a.gt(b)).where_(b, a);
    ODD, "torch.isposinf(a)", [a] a.eq(f64::INFINITY);
    ODD, "torch.isneginf(a)", [a] a.eq(f64::NEG_INFINITY);
    ODD, "torch.isreal(a)", [a] a.to_dtype(DType::C64).imag().eq(0);
    POSITIVE, "special.entr(a)", [a] a.lt(0).where_(f64::NEG_INFINITY, -a.xlogy(a));
    ONE, "special.spherical_bessel_j0(a)", [a] (a / PI).sinc();
    POSITIVE, "torch.mvlgamma(a + 1, 2)", [a] (a + 1).lgamma() + (a + 0.5).lgamma() + 0.5 * PI.ln();
    // Activations.
    ONE, "F.celu(a, 0.5)", [a] (a / 0.5).elu(1.0) * 0.5;
    ONE, "F.hardshrink(a, 0.5)", [a] a.abs().le(0.5).where_(0, a);
    ONE, "F.softshrink(a, 0.5)", [a] a - a.clamp(-0.5, 0.5);
    ONE, "F.tanhshrink(a)", [a] a - a.tanh();
    ONE, "F.threshold(a, 0.5, 3)", [a] a.le(0.5).where_(3, a);
    ONE, "F.softmin(a, -1)", [a] (-a).softmax(-1);
    // Products.
    MATMUL, "torch.addmm(a, b, c)", [a, b, c] a + b.matmul(c);
    MATVEC, "torch.addmv(a, b, c)", [a, b, c] a + b.matmul(c);
    BATCHED, "torch.baddbmm(a, b, c, alpha=2)", [a, b, c] a + 2 * b.matmul(c);
    BATCHED, "torch.addbmm(a, b, c)", [a, b, c] a + Tensor::einsum("bij,bjk->ik", &[b, c]);
    OUTER, "torch.addr(a, b, c)", [a, b, c] a + b.outer(c);
    TWO, "torch.inner(a, b)", [a, b] a.tensordot(b, (-1, -1));
    TWO, "linalg.vecdot(a, b)", [a, b] (a.conj() * b).sum(-1);
    BILINEAR, "F.bilinear(a, b, c)", [a, b, c] Tensor::einsum("ni,oij,nj->no", &[a, c, b]);
    SQUARE, "torch.logdet(a @ a.T)", [a] linalg::slogdet(&a.matmul(&a.t())).1;
    ONE, "linalg.cond(a)", [a] linalg::svdvals(a).max(-1) / linalg::svdvals(a).min(-1);
    VECTOR, "linalg.vander(a, N=4)", [a] a.unsqueeze(-1).pow(Tensor::arange(0, 4, 1, a.device()));
    // Statistics.
    ONE, "torch.aminmax(a, dim=1)", [a] [a.min(1), a.max(1)];
    ONE, "torch.var_mean(a, 1)", [a] [a.var(1, 1), a.mean(1)];
    ONE, "torch.std_mean(a, 1)", [a] [a.std(1, 1), a.mean(1)];
    ODD, "torch.count_nonzero(a, 1)", [a] a.ne(0).sum(1);
    GAPS, "torch.nansum(a, 1)", [a] a.isnan().where_(0, a).sum(1);
    GAPS, "torch.nanmean(a, 1)", [a] a.isnan().where_(0, a).sum(1) / (!a.isnan()).sum(1);
    TWO, "torch.dist(a, b, 3)", [a, b] (a - b).norm(3.0, ..);
    TWO, "F.pairwise_distance(a, b)", [a, b] (a - b + 1e-6).norm(2.0, -1);
    ZERO_ROW, "torch.renorm(a, 2, 0, 2.5)", [a] a * (2.5 / a.norm_keepdim(2.0, 1).clamp_min(2.5));
    TWO, "torch.trapezoid(a, b)", [a, b] (b.diff(1, -1) * a.unfold(-1, 2, 1).mean(-1)).sum(-1);
    TWO, "torch.cumulative_trapezoid(a, b)", [a, b] (b.diff(1, -1) * a.unfold(-1, 2, 1).mean(-1)).cumsum(-1);
    EDGES, "torch.bucketize(a, b)", [a, b] b.searchsorted(a, false);
    // Shapes.
    ONE, "torch.logspace(0, 2, 5)", [a] (Tensor::linspace(0.0, 2.0, 5, a.device()) * LN_10).exp();
    ONE, "torch.diag(a)", [a] a.diagonal(0, 0, 1);
    ONE, "torch.diagflat(a)", [a] a.reshape(-1).diag_embed();
    ONE, "torch.rot90(a)", [a] a.flip(1).transpose(0, 1);
    ONE, "torch.atleast_1d(a.sum())", [a] a.sum(..).reshape(-1);
    TWO, "torch.hstack([a, b])", [a, b] Tensor::cat(&[a, b], 1);
    TWO, "torch.vstack([a, b])", [a, b] Tensor::cat(&[a, b], 0);
    TWO, "torch.dstack([a, b])", [a, b] Tensor::stack(&[a, b], 2);
    VECTORS, "torch.column_stack([a, b])", [a, b] Tensor::stack(&[a, b], 1);
    VECTORS, "torch.cartesian_prod(a, b)", [a, b] Tensor::stack(&Tensor::meshgrid([a, b]), -1).flatten(0, 1);
    ONE, "a.sum_to_size(1, 5)", [a] a.sum_keepdim(0);
    IMAGES, "F.channel_shuffle(a, 2)", [a] a.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2);
    // Indexing.
    WITH_INDICES, "torch.take(a, b)", [a, b] a.reshape(-1).index(&[b]);
    PUT, "a.put(b, c, accumulate=True)", [a, b, c] a.reshape(-1).index_put(&[b], c, true).reshape(a.shape());
    DIAGONAL, "torch.diagonal_scatter(a, b)", [a, b] Tensor::eye(b.numel(), a.device()).eq(1).where_(b, a);
    REDUCED, "a.index_reduce(0, b, c, 'amax')", [a, b, c] a.scatter_reduce(0, &b.unsqueeze(1).expand(c.shape()), c, ScatterReduction::Max, true);
    ONE, "torch.tril_indices(3, 4)", [a] Tensor::ones([3, 4], a.device()).tril(0).nonzero()?.t();
    ONE, "torch.triu_indices(3, 4, 1)", [a] Tensor::ones([3, 4], a.device()).triu(1).nonzero()?.t();
    // Losses.
    WITH_INDICES, "F.soft_margin_loss(a, b)", [a, b] (-a * b).softplus().mean(..);
    SIGNS, "F.hinge_embedding_loss(a, b)", [a, b] b.eq(1).where_(a, (1 - a).relu()).mean(..);
    CHANCES, "F.multilabel_soft_margin_loss(a, b)", [a, b] nn::binary_cross_entropy_with_logits(a, b);
    LABELS, "F.multi_margin_loss(a, b)", [a, b] ((1 + a - a.gather(1, &b.unsqueeze(1))).relu().sum(1) - 1).mean(0) / a.size(1);
}

pub fn table() -> Vec<Row> {
    SPELLINGS.iter().map(|(row, _)| row()).collect()
}

#[test]
fn each_gives_pytorchs_values_and_gradients() {
    for (device, row) in
        both().iter().flat_map(|device| table().into_iter().map(move |row| (device, row)))
    {
        let sample = row.main_sample();
        tapegrad::with_fusion(!is_software(device), || {
            row.expect(&sample.on(device), &row.answer(&sample).unwrap(), row.name)
        });
    }
}

#[test]
fn the_manual_has_these_and_no_others() {
    let compact = |text: &str| text.replace([' ', '\n', '\\'], "");
    let page = std::fs::read_to_string("docs/pytorch.md").unwrap();
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with("Ops that are a line of others"))
        .unwrap();
    let documented =
        Vec::from_iter(section.lines().filter(|line| line.starts_with("| `")).map(compact));
    let tested =
        SPELLINGS.iter().map(|(row, ours)| compact(&format!("| `{}` | `{ours}` |", row().torch)));
    assert_eq!(documented, Vec::from_iter(tested));
}
