//! A distribution of each family. `scripts/distribution_fixtures.py` has their twins, and their parameters.

use std::collections::BTreeMap;

use tapegrad::distributions::*;
use tapegrad::prelude::*;

pub type Make = fn(&[Tensor]) -> Box<dyn Distribution>;
type Divergence = fn(&[Tensor], &[Tensor]) -> Tensor;

fn definite(a: &Tensor) -> Tensor {
    a.matmul(&a.transpose(-1, -2)) + Tensor::eye(3, a.device())
}

fn flow(x: &[Tensor]) -> impl Distribution + use<> {
    let later: Vec<Box<dyn Transform>> =
        vec![Box::new(SoftplusTransform), Box::new((ExpTransform, [SigmoidTransform]))];
    let base = Independent::new(Normal::new(&x[0] / 4, &x[1] / 4), 1);
    TransformedDistribution::new(base, ((TanhTransform, AffineTransform::new(&x[0], &x[2])), later))
}

macro_rules! families {
    ($($name:ident: $type:ty = |$x:ident| $make:expr;)*) => {
        $(fn $name($x: &[Tensor]) -> $type { $make })*
        pub const FAMILIES: &[(&str, Make)] = &[("flow", |x| Box::new(flow(x))), $((stringify!($name), |x| Box::new($name(x)))),*];
    };
}

families! {
    normal: Normal = |x| Normal::new(&x[0], &x[1]);
    log_normal: LogNormal = |x| LogNormal::new(&x[0], &x[1]);
    uniform: Uniform = |x| Uniform::new(&x[0], &x[0] + &x[1]);
    laplace: Laplace = |x| Laplace::new(&x[0], &x[1]);
    student: StudentT = |x| StudentT::new(&x[0], &x[1], &x[2]);
    nearly_normal: StudentT = |x| student(x);
    exponential: Exponential = |x| Exponential::new(&x[0]);
    gamma: Gamma = |x| Gamma::new(&x[0], &x[1]);
    narrow_gamma: Gamma = |x| gamma(x);
    beta: Beta = |x| Beta::new(&x[0], &x[1]);
    dirichlet: Dirichlet = |x| Dirichlet::new(&x[0]);
    bernoulli: Bernoulli = |x| Bernoulli::from_probs(&x[0]);
    bernoulli_logits: Bernoulli = |x| Bernoulli::from_logits(&x[0]);
    categorical: Categorical = |x| Categorical::from_probs(&x[0]);
    categorical_logits: Categorical = |x| Categorical::from_logits(&x[0]);
    poisson: Poisson = |x| Poisson::new(&x[0]);
    busy_poisson: Poisson = |x| poisson(x);
    relaxed_bernoulli: RelaxedBernoulli = |x| RelaxedBernoulli::from_logits(&x[0], &x[1]);
    relaxed_categorical: RelaxedOneHotCategorical = |x| RelaxedOneHotCategorical::from_probs(&x[0], &x[1]);
    covariance: MultivariateNormal = |x| MultivariateNormal::new(&x[0], definite(&x[1]));
    precision: MultivariateNormal = |x| MultivariateNormal::from_precision(&x[0], definite(&x[1]));
    factor: MultivariateNormal = |x| {
        MultivariateNormal::from_scale_tril(&x[0], (&x[1] / 2).tril(-1) + (&x[1] / 2).diagonal(0, -2, -1).exp().diag_embed())
    };
    independent: Independent<Normal> = |x| Independent::new(normal(x), 1);
    mixture: MixtureSameFamily<Independent<Normal>> = |x| MixtureSameFamily::new(categorical_logits(x), independent(&x[1..]));
}

macro_rules! pairs {
    ($($p:ident $q:ident),*) => {
        pub const PAIRS: &[(&str, &str, Divergence)] = &[$((stringify!($p), stringify!($q), |p, q| kl_divergence(&$p(p), &$q(q)))),*];
    };
}

pairs! {
    normal normal, log_normal log_normal, laplace laplace, exponential exponential, gamma gamma, beta beta,
    dirichlet dirichlet, bernoulli bernoulli, bernoulli_logits bernoulli_logits, categorical categorical, poisson poisson,
    covariance covariance, factor factor, independent independent, covariance precision,
    uniform normal, laplace normal, exponential normal, gamma normal, beta normal,
    normal laplace, gamma exponential, exponential gamma
}

/// The tensors `{prefix}/0`, `{prefix}/1` and so on.
pub fn parameters(known: &BTreeMap<String, Tensor>, prefix: &str) -> Vec<Tensor> {
    (0..).map_while(|index| known.get(&format!("{prefix}/{index}")).cloned()).collect()
}

/// Runs `check` on each device. Lavapipe would take minutes to compile each formula's own fused shaders.
pub fn on_each_device(check: impl Fn(&Device)) {
    for device in crate::support::both() {
        tapegrad::with_fusion(!crate::support::is_software(&device), || check(&device));
    }
}
