//! The less common ops, each at a usual size and with its expression in PyTorch.

use tapegrad::autograd::{Weights, with_weights};
use tapegrad::distributions::*;
use tapegrad::prelude::*;
use tapegrad::{
    ConvOptions, InterpolateOptions, Interpolation::*, PadMode, PoolOptions, associative_scan, nn,
};

use super::Input::{self, *};

const MATRIX: &[usize] = &[4096, 4096];
const REAL: Input = Between(-4.0, 4.0, MATRIX);
const SIGNED: Input = Between(-0.999, 0.999, MATRIX);
const UNIT: Input = Between(0.001, 0.999, MATRIX);
const POSITIVE: Input = Between(0.1, 20.0, MATRIX);
const LOGITS: Input = Between(-4.0, 4.0, &[4096, 1000]);
const VECTORS: Input = Between(-1.0, 1.0, &[8192, 768]);
const SIGNS: Input = Below(2, &[8192]);
const SEQUENCES: Input = Between(0.0, 1.0, &[16, 2048, 512]);
const IMAGES: Input = Between(0.0, 1.0, &[32, 3, 224, 224]);
const PHOTOS: Input = Between(0.0, 1.0, &[32, 3, 512, 512]);
const FEATURES: Input = Between(-1.0, 1.0, &[16, 64, 64, 64]);
const VOLUMES: Input = Between(-1.0, 1.0, &[4, 32, 32, 64, 64]);
const MATRICES: Input = Between(-0.1, 0.1, &[32, 2, 3]);
const TOKENS: Input = Below(50_000, &[1 << 22]);

/// The matrices of transforms that are near the identity.
fn warp(offsets: &Tensor) -> Tensor {
    offsets + Tensor::eye(3, offsets.device()).narrow(0, 0, 2)
}

fn ctc(logits: &Tensor, targets: &Tensor) -> Tensor {
    let lengths = |each: usize| Tensor::full([targets.size(0)], each, targets.device());
    nn::ctc_loss(
        &logits.log_softmax(-1),
        &(targets + 1),
        &lengths(logits.size(0)),
        &lengths(targets.size(1)),
    )
}

fn bags(table: &Tensor, indices: &Tensor) -> Tensor {
    let layer = nn::EmbeddingBag::from_weight(Param::new(table.detach()));
    with_weights(&Weights::of(&layer).map_leaves(|_| table.clone()), || layer.forward(indices))
}

fn reparameterised(distribution: impl Distribution, rng: &Generator) -> Tensor {
    distribution.log_prob(&distribution.rsample([], rng))
}

fn scored(distribution: impl Distribution, rng: &Generator) -> Tensor {
    distribution.log_prob(&distribution.sample([], rng))
}

pub type Op = fn(&[Tensor], &Generator) -> Tensor;

/// An input that is detached has no gradient in PyTorch.
#[rustfmt::skip]
pub const OPS: &[(&str, &[Input], &str, Op)] = &[
    ("erfinv", &[SIGNED], "special.erfinv(a)", |x, _| x[0].erfinv()),
    ("erfcx", &[REAL], "special.erfcx(a)", |x, _| x[0].erfcx()),
    ("ndtr", &[REAL], "special.ndtr(a)", |x, _| x[0].ndtr()),
    ("ndtri", &[UNIT], "special.ndtri(a)", |x, _| x[0].ndtri()),
    ("log_ndtr", &[REAL], "special.log_ndtr(a)", |x, _| x[0].log_ndtr()),
    ("logit", &[UNIT], "special.logit(a)", |x, _| x[0].logit()),
    ("sinc", &[REAL], "special.sinc(a)", |x, _| x[0].sinc()),
    ("i0", &[REAL], "special.i0(a)", |x, _| x[0].i0()),
    ("i1", &[REAL], "special.i1(a)", |x, _| x[0].i1()),
    ("i0e", &[REAL], "special.i0e(a)", |x, _| x[0].i0e()),
    ("i1e", &[REAL], "special.i1e(a)", |x, _| x[0].i1e()),
    ("bessel_j0", &[POSITIVE], "special.bessel_j0(a.detach())", |x, _| x[0].detach().bessel_j0()),
    ("bessel_j1", &[POSITIVE], "special.bessel_j1(a.detach())", |x, _| x[0].detach().bessel_j1()),
    ("bessel_y0", &[POSITIVE], "special.bessel_y0(a.detach())", |x, _| x[0].detach().bessel_y0()),
    ("bessel_y1", &[POSITIVE], "special.bessel_y1(a.detach())", |x, _| x[0].detach().bessel_y1()),
    ("modified_bessel_k0", &[POSITIVE], "special.modified_bessel_k0(a.detach())", |x, _| x[0].detach().modified_bessel_k0()),
    ("modified_bessel_k1", &[POSITIVE], "special.modified_bessel_k1(a.detach())", |x, _| x[0].detach().modified_bessel_k1()),
    ("scaled_modified_bessel_k0", &[POSITIVE], "special.scaled_modified_bessel_k0(a.detach())", |x, _| x[0].detach().scaled_modified_bessel_k0()),
    ("scaled_modified_bessel_k1", &[POSITIVE], "special.scaled_modified_bessel_k1(a.detach())", |x, _| x[0].detach().scaled_modified_bessel_k1()),
    ("polygamma", &[POSITIVE], "a.polygamma(2)", |x, _| x[0].polygamma(2)),
    ("igamma", &[POSITIVE; 2], "a.detach().igamma(b)", |x, _| x[0].detach().igamma(&x[1])),
    ("igammac", &[POSITIVE; 2], "a.detach().igammac(b)", |x, _| x[0].detach().igammac(&x[1])),
    ("xlogy", &[REAL, POSITIVE], "a.xlogy(b)", |x, _| x[0].xlogy(&x[1])),
    ("xlog1py", &[REAL, POSITIVE], "special.xlog1py(a, b)", |x, _| x[0].xlog1py(&x[1])),
    ("copysign", &[REAL; 2], "a.copysign(b)", |x, _| x[0].copysign(&x[1])),
    ("signbit", &[REAL], "a.signbit()", |x, _| x[0].signbit()),
    ("isclose", &[REAL; 2], "a.isclose(b)", |x, _| x[0].isclose(&x[1], 1e-5, 1e-8)),
    ("trunc_divide", &[REAL, POSITIVE], "a.div(b, rounding_mode='trunc')", |x, _| x[0].trunc_divide(&x[1])),
    ("shift", &[TOKENS], "a << 3", |x, _| &x[0] << 3),

    ("median", &[REAL], "a.median(1).values", |x, _| x[0].median(1)),
    ("median_of_all", &[REAL], "a.median()", |x, _| x[0].median(..)),
    ("median_of_nine", &[Between(0.0, 1.0, &[1 << 20, 9])], "a.median(1).values", |x, _| x[0].median(1)),
    ("nanmedian", &[REAL], "a.nanmedian(1).values", |x, _| x[0].nanmedian(1)),
    ("kthvalue", &[REAL], "a.kthvalue(100, 1).values", |x, _| x[0].kthvalue(100, 1).0),
    ("quantile", &[REAL], "a.quantile(0.95, 1)", |x, _| x[0].quantile(0.95, 1)),
    ("cummax", &[REAL], "a.cummax(1).values", |x, _| x[0].cummax(1).0),
    ("cummin_of_columns", &[REAL], "a.cummin(0).values", |x, _| x[0].cummin(0).0),
    ("logcumsumexp", &[REAL], "a.logcumsumexp(1)", |x, _| x[0].logcumsumexp(1)),
    ("diff", &[REAL], "a.diff()", |x, _| x[0].diff(1, -1)),
    ("associative_scan", &[SEQUENCES; 2], "scan(a, b)", |x, _| associative_scan(|(a1, b1), (a2, b2)| (a1 * a2, a2 * b1 + b2), &(x[0].clone(), x[1].clone()), 1).1),
    ("cov", &[VECTORS], "a.T.cov()", |x, _| x[0].t().cov(1)),
    ("corrcoef", &[VECTORS], "a.T.corrcoef()", |x, _| x[0].t().corrcoef()),
    ("cosine_similarity", &[VECTORS; 2], "F.cosine_similarity(a, b)", |x, _| x[0].cosine_similarity(&x[1], 1, 1e-8)),
    ("bincount", &[TOKENS], "a.bincount(minlength=50000)", |x, _| x[0].bincount(50_000)),
    ("histc", &[REAL], "a.detach().histc(100, -3, 3)", |x, _| x[0].histc(100, -3.0, 3.0)),
    ("histogram", &[REAL], "torch.bucketize(a, torch.linspace(-3, 3, 101)).flatten().bincount()", |x, _| x[0].histogram(&Tensor::linspace(-3.0, 3.0, 101, x[0].device()), None)),
    ("isin", &[TOKENS, Below(50_000, &[1000])], "torch.isin(a, b)", |x, _| x[0].isin(&x[1])),
    ("unique", &[TOKENS], "a.unique(return_inverse=True)[1]", |x, _| x[0].unique().unwrap().inverse),
    ("unique_consecutive", &[Below(2, &[1 << 22])], "a.unique_consecutive()", |x, _| x[0].unique_consecutive().unwrap().values),
    ("unique_dim", &[Below(64, &[1 << 20, 3])], "a.unique(dim=0)", |x, _| x[0].unique_dim(0).unwrap().values),

    ("take_along_dim", &[REAL, Below(4096, &[4096, 256])], "a.take_along_dim(b, 1)", |x, _| x[0].take_along_dim(&x[1], 1)),
    ("index_copy", &[VECTORS, Between(0.0, 1.0, &[1024, 768]), Below(8192, &[1024])], "a.index_copy(0, c, b)", |x, _| x[0].index_copy(0, &x[2], &x[1])),
    ("index_fill", &[VECTORS, Below(8192, &[1024])], "a.index_fill(0, b, 1)", |x, _| x[0].index_fill(0, &x[1], 1)),
    ("masked_scatter", &[VECTORS, VECTORS, SIGNS], "a.masked_scatter(c[:, None] > 0, b)", |x, _| x[0].masked_scatter(&x[2].unsqueeze(1).gt(0), &x[1])),
    ("unravel_index", &[TOKENS], "torch.stack(torch.unravel_index(a, (50, 1000)))", |x, _| Tensor::stack(&x[0].unravel_index([50, 1000]), 0)),
    ("block_diag", &[Between(0.0, 1.0, &[16, 256, 256])], "torch.block_diag(*a)", |x, _| Tensor::block_diag(&x[0].unbind(0))),
    ("roll", &[FEATURES], "a.roll((3, 3), (2, 3))", |x, _| x[0].roll([3, 3], [2, 3])),
    ("pixel_shuffle", &[FEATURES], "F.pixel_shuffle(a, 2)", |x, _| x[0].pixel_shuffle(2).contiguous()),
    ("pixel_unshuffle", &[FEATURES], "F.pixel_unshuffle(a, 2)", |x, _| x[0].pixel_unshuffle(2).contiguous()),

    ("grid_sample", &[IMAGES, MATRICES], "F.grid_sample(a, F.affine_grid(warp(b), a.shape))", |x, _| x[0].grid_sample(&warp(&x[1]).affine_grid(x[0].shape(), false), Bilinear)),
    ("grid_sample_by_flow", &[IMAGES, Between(-1.0, 1.0, &[32, 224, 224, 2])], "F.grid_sample(a, b)", |x, _| x[0].grid_sample(&x[1], Bilinear)),
    ("grid_sample_features", &[FEATURES, Between(-1.0, 1.0, &[16, 64, 64, 2])], "F.grid_sample(a, b)", |x, _| x[0].grid_sample(&x[1], Bilinear)),
    ("grid_sample_cubic", &[IMAGES, Between(-1.0, 1.0, &[32, 224, 224, 2])], "F.grid_sample(a, b, 'bicubic')", |x, _| x[0].grid_sample(&x[1], Bicubic)),
    ("grid_sample_volumes", &[Between(0.0, 1.0, &[2, 4, 96, 96, 96]), Between(-1.0, 1.0, &[2, 96, 96, 96, 3])], "F.grid_sample(a, b)", |x, _| x[0].grid_sample(&x[1], Bilinear)),
    ("affine_grid", &[MATRICES], "F.affine_grid(a, (32, 3, 224, 224))", |x, _| x[0].affine_grid([32, 3, 224, 224], false)),
    ("bicubic", &[FEATURES], "F.interpolate(a, (128, 128), mode='bicubic')", |x, _| x[0].interpolate([128, 128], Bicubic)),
    ("antialias", &[PHOTOS], "F.interpolate(a, (224, 224), mode='bilinear', antialias=True)", |x, _| x[0].interpolate([224, 224], InterpolateOptions::new(Bilinear).antialias(true))),
    ("antialias_cubic", &[PHOTOS], "F.interpolate(a, (224, 224), mode='bicubic', antialias=True)", |x, _| x[0].interpolate([224, 224], InterpolateOptions::new(Bicubic).antialias(true))),
    ("scale_factor", &[FEATURES], "F.interpolate(a, scale_factor=1.7, mode='bilinear')", |x, _| x[0].interpolate_by([1.7, 1.7], Bilinear)),
    ("unfold", &[FEATURES], "F.unfold(a, 3, padding=1)", |x, _| nn::unfold(&x[0], 3, &ConvOptions::new().padding(1)).contiguous()),
    ("fold", &[Between(0.0, 1.0, &[16, 576, 4096])], "F.fold(a, 64, 3, padding=1)", |x, _| nn::fold(&x[0], 64, 3, &ConvOptions::new().padding(1)).contiguous()),
    ("max_pool3d", &[VOLUMES], "F.max_pool3d(a, 2)", |x, _| x[0].max_pool3d(2)),
    ("max_pool3d_overlapping", &[VOLUMES], "F.max_pool3d(a, 3, 2, 1)", |x, _| x[0].max_pool3d(PoolOptions::new(3).stride(2).padding(1))),
    ("avg_pool3d", &[VOLUMES], "F.avg_pool3d(a, 2)", |x, _| x[0].avg_pool3d(2)),
    ("adaptive_avg_pool3d", &[VOLUMES], "F.adaptive_avg_pool3d(a, 7)", |x, _| x[0].adaptive_avg_pool3d(7)),
    ("adaptive_max_pool3d", &[VOLUMES], "F.adaptive_max_pool3d(a, 7)", |x, _| x[0].adaptive_max_pool3d(7)),
    ("conv_transpose3d", &[Between(0.0, 1.0, &[2, 64, 32, 32, 32]), Between(0.0, 1.0, &[64, 32, 2, 2, 2])], "F.conv_transpose3d(a, b, stride=2)", |x, _| x[0].conv_transpose3d(&x[1], None, &ConvOptions::new().stride(2))),
    ("padding_mode", &[FEATURES, Between(0.0, 1.0, &[64, 64, 3, 3])], "F.conv2d(F.pad(a, [1] * 4, 'reflect'), b)", |x, _| x[0].conv2d(&x[1], None, &ConvOptions::new().padding(1).padding_mode(PadMode::Reflect))),
    ("instance_norm", &[FEATURES], "F.instance_norm(a)", |x, _| nn::InstanceNorm::new(64, x[0].device()).forward(&x[0])),
    ("dropout2d", &[FEATURES], "F.dropout2d(a)", |x, rng| x[0].dropout2d(0.5, rng)),
    ("embedding_bag", &[Between(0.0, 1.0, &[100_000, 128]), Below(100_000, &[4096, 32])], "F.embedding_bag(b, a)", |x, _| bags(&x[0], &x[1])),

    ("ctc_loss", &[Between(-4.0, 4.0, &[500, 32, 32]), Below(31, &[32, 100])], "ctc(a, b)", |x, _| ctc(&x[0], &x[1])),
    ("ctc_loss_of_subwords", &[Between(-4.0, 4.0, &[250, 32, 5000]), Below(4999, &[32, 40])], "ctc(a, b)", |x, _| ctc(&x[0], &x[1])),
    ("smooth_l1_loss", &[REAL; 2], "F.smooth_l1_loss(a, b)", |x, _| nn::smooth_l1_loss(&x[0], &x[1], 1.0)),
    ("gaussian_nll_loss", &[REAL, REAL, POSITIVE], "F.gaussian_nll_loss(a, b, c)", |x, _| nn::gaussian_nll_loss(&x[0], &x[1], &x[2])),
    ("poisson_nll_loss", &[REAL, POSITIVE], "F.poisson_nll_loss(a, b)", |x, _| nn::poisson_nll_loss(&x[0], &x[1])),
    ("margin_ranking_loss", &[REAL; 3], "F.margin_ranking_loss(a, b, c.detach())", |x, _| nn::margin_ranking_loss(&x[0], &x[1], &x[2].detach(), 0.0)),
    ("cosine_embedding_loss", &[VECTORS, VECTORS, SIGNS], "F.cosine_embedding_loss(a, b, c * 2 - 1)", |x, _| nn::cosine_embedding_loss(&x[0], &x[1], &(&x[2] * 2 - 1), 0.0)),
    ("triplet_margin_loss", &[VECTORS; 3], "F.triplet_margin_loss(a, b, c)", |x, _| nn::triplet_margin_loss(&x[0], &x[1], &x[2], 1.0)),

    ("gumbel_softmax", &[LOGITS], "F.gumbel_softmax(a, hard=True)", |x, rng| x[0].gumbel_softmax(1.0, true, -1, rng)),
    ("Normal", &[REAL, POSITIVE], "reparameterised(D.Normal(a, b))", |x, rng| reparameterised(Normal::new(&x[0], &x[1]), rng)),
    ("StudentT", &[POSITIVE, REAL], "reparameterised(D.StudentT(a, b))", |x, rng| reparameterised(StudentT::new(&x[0], &x[1], 1), rng)),
    ("Gamma", &[POSITIVE; 2], "reparameterised(D.Gamma(a, b))", |x, rng| reparameterised(Gamma::new(&x[0], &x[1]), rng)),
    ("Beta", &[POSITIVE; 2], "reparameterised(D.Beta(a, b))", |x, rng| reparameterised(Beta::new(&x[0], &x[1]), rng)),
    ("Dirichlet", &[Between(0.1, 20.0, &[65_536, 50])], "reparameterised(D.Dirichlet(a))", |x, rng| reparameterised(Dirichlet::new(&x[0]), rng)),
    ("MultivariateNormal", &[Between(-1.0, 1.0, &[4096, 32]), Between(0.5, 1.0, &[4096, 32])], "reparameterised(D.MultivariateNormal(a, b.diag_embed()))", |x, rng| reparameterised(MultivariateNormal::new(&x[0], x[1].diag_embed()), rng)),
    ("RelaxedOneHotCategorical", &[LOGITS], "reparameterised(D.RelaxedOneHotCategorical(torch.ones(()), logits=a))", |x, rng| reparameterised(RelaxedOneHotCategorical::from_logits(1, &x[0]), rng)),
    ("Bernoulli", &[REAL], "scored(D.Bernoulli(logits=a))", |x, rng| scored(Bernoulli::from_logits(&x[0]), rng)),
    ("Categorical", &[LOGITS], "scored(D.Categorical(logits=a))", |x, rng| scored(Categorical::from_logits(&x[0]), rng)),
    ("Poisson", &[POSITIVE], "scored(D.Poisson(a))", |x, rng| scored(Poisson::new(&x[0]), rng)),
];
