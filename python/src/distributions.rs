//! Distributions and their transforms, Python's own included.

use std::any::Any;
use std::sync::Arc;

use tapegrad::distributions::*;
use tapegrad::{Device, Generator, Tensor};

use crate::argument::Sizes;
use crate::callback::Callback;
use crate::failure::{require, type_error, value_error};
use crate::handle::{Held, Rng, hold};
use crate::output::Tuple;

pub trait Family: Distribution + Any + Send + Sync {}

impl<D: Distribution + Any + Send + Sync> Family for D {}

type Shared = Arc<dyn Family>;
type Bijection = Arc<dyn Transform + Send + Sync>;

fn share(distribution: impl Family) -> Held<Shared> {
    hold(Arc::new(distribution))
}

fn share_transform(transform: impl Transform + Send + Sync + 'static) -> Held<Bijection> {
    hold(Arc::new(transform))
}

fn downcast<D: Any>(distribution: &Shared) -> Option<&D> {
    (&**distribution as &dyn Any).downcast_ref()
}

/// A subclass in Python. `method` takes a method's name and its arguments.
struct InPython {
    method: Callback,
    batch_shape: Vec<usize>,
    event_shape: Vec<usize>,
    has_rsample: bool,
}

impl Distribution for InPython {
    fn batch_shape(&self) -> &[usize] {
        &self.batch_shape
    }

    fn event_shape(&self) -> &[usize] {
        &self.event_shape
    }

    fn has_rsample(&self) -> bool {
        self.has_rsample
    }

    fn log_prob(&self, value: &Tensor) -> Tensor {
        self.method.call(("log_prob".to_string(), value.clone()))
    }

    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
        self.method.call(("draw".to_string(), Tuple(shape.into()), hold(rng.clone())))
    }

    fn entropy(&self) -> Tensor {
        self.method.call(("entropy".to_string(),))
    }

    fn mean(&self) -> Tensor {
        self.method.call(("mean".to_string(),))
    }

    fn variance(&self) -> Tensor {
        self.method.call(("variance".to_string(),))
    }
}

struct TransformInPython {
    forward: Callback,
    inverse: Callback,
    log_abs_det_jacobian: Callback,
    event_dim: usize,
}

impl Transform for TransformInPython {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward.call((x.clone(),))
    }

    fn inverse(&self, y: &Tensor) -> Tensor {
        self.inverse.call((y.clone(),))
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, y: &Tensor) -> Tensor {
        self.log_abs_det_jacobian.call((x.clone(), y.clone()))
    }

    fn event_dim(&self) -> usize {
        self.event_dim
    }
}

fn divergence(p: &Shared, q: &Shared) -> Option<Tensor> {
    macro_rules! pairs {
        ($($p:ident: $($q:ident)+;)*) => {$($(
            if let (Some(p), Some(q)) = (downcast::<$p>(p), downcast::<$q>(q)) {
                return Some(kl_divergence(p, q));
            }
        )+)*};
    }
    pairs! {
        Bernoulli: Bernoulli;
        Beta: Beta Normal;
        Categorical: Categorical;
        Dirichlet: Dirichlet;
        Exponential: Exponential Gamma Normal;
        Gamma: Gamma Exponential Normal;
        Laplace: Laplace Normal;
        LogNormal: LogNormal;
        MultivariateNormal: MultivariateNormal;
        Normal: Normal Laplace;
        Poisson: Poisson;
        Uniform: Uniform Normal;
    }
    None
}

functions! { PRIMITIVES:
    /// `family` is a class's name, followed by the name of its parameter if it has a choice of
    /// those.
    fn distribution(family: String, parameters: Vec<Tensor>) -> Held<Shared> {
        match (&*family, &parameters[..]) {
            ("Bernoulli probs", [probs]) => share(Bernoulli::from_probs(probs)),
            ("Bernoulli logits", [logits]) => share(Bernoulli::from_logits(logits)),
            ("Beta", [first, second]) => share(Beta::new(first, second)),
            ("Categorical probs", [probs]) => share(Categorical::from_probs(probs)),
            ("Categorical logits", [logits]) => share(Categorical::from_logits(logits)),
            ("Dirichlet", [concentration]) => share(Dirichlet::new(concentration)),
            ("Exponential", [rate]) => share(Exponential::new(rate)),
            ("Gamma", [concentration, rate]) => share(Gamma::new(concentration, rate)),
            ("Laplace", [loc, scale]) => share(Laplace::new(loc, scale)),
            ("LogNormal", [loc, scale]) => share(LogNormal::new(loc, scale)),
            ("MultivariateNormal covariance_matrix", [loc, matrix]) => {
                share(MultivariateNormal::new(loc, matrix))
            }
            ("MultivariateNormal precision_matrix", [loc, matrix]) => {
                share(MultivariateNormal::from_precision(loc, matrix))
            }
            ("MultivariateNormal scale_tril", [loc, matrix]) => {
                share(MultivariateNormal::from_scale_tril(loc, matrix))
            }
            ("Normal", [loc, scale]) => share(Normal::new(loc, scale)),
            ("Poisson", [rate]) => share(Poisson::new(rate)),
            ("RelaxedBernoulli probs", [t, probs]) => share(RelaxedBernoulli::from_probs(t, probs)),
            ("RelaxedBernoulli logits", [t, logits]) => {
                share(RelaxedBernoulli::from_logits(t, logits))
            }
            ("RelaxedOneHotCategorical probs", [t, probs]) => {
                share(RelaxedOneHotCategorical::from_probs(t, probs))
            }
            ("RelaxedOneHotCategorical logits", [t, logits]) => {
                share(RelaxedOneHotCategorical::from_logits(t, logits))
            }
            ("StudentT", [df, loc, scale]) => share(StudentT::new(df, loc, scale)),
            ("Uniform", [low, high]) => share(Uniform::new(low, high)),
            _ => return Err(value_error(format!("there is no family {family}"))),
        }
    }

    fn independent(base: Held<Shared>, axes: usize) -> Held<Shared> {
        share(Independent::new(Shared::clone(&base), axes))
    }

    fn mixture(choice: Held<Shared>, components: Held<Shared>) -> Held<Shared> {
        let choice = downcast::<Categorical>(&choice)
            .ok_or_else(|| type_error("a mixture chooses by a Categorical"))?;
        share(MixtureSameFamily::new(choice.clone(), Shared::clone(&components)))
    }

    fn transformed(base: Held<Shared>, transform: Held<Bijection>) -> Held<Shared> {
        share(TransformedDistribution::new(Shared::clone(&base), Bijection::clone(&transform)))
    }

    fn distribution_in_python(
        method: Callback, batch_shape: Sizes, event_shape: Sizes, has_rsample: bool,
    ) -> Held<Shared> {
        share(InPython {
            method,
            batch_shape: batch_shape.0,
            event_shape: event_shape.0,
            has_rsample,
        })
    }

    /// The shapes of its batch and its events, and whether it has `rsample`.
    fn describe_distribution(own: Held<Shared>) -> (Tuple<usize>, Tuple<usize>, bool) {
        (Tuple(own.batch_shape().into()), Tuple(own.event_shape().into()), own.has_rsample())
    }

    fn draw(own: Held<Shared>, shape: Sizes, device: Device, generator: Rng) -> Tensor {
        own.draw(&shape.0, &generator.on(&device))
    }
    fn log_prob(own: Held<Shared>, value: Tensor) -> Tensor { own.log_prob(&value) }
    fn entropy(own: Held<Shared>) -> Tensor { own.entropy() }
    fn distribution_mean(own: Held<Shared>) -> Tensor { own.mean() }
    fn distribution_variance(own: Held<Shared>) -> Tensor { own.variance() }
    fn kl_divergence(p: Held<Shared>, q: Held<Shared>) -> Option<Tensor> { divergence(&p, &q) }

    fn rsample_with_log_prob(
        own: Held<Shared>, shape: Sizes, device: Device, generator: Rng,
    ) -> (Tensor, Tensor) {
        let flow = downcast::<TransformedDistribution<Shared, Bijection>>(&own)
            .ok_or_else(|| type_error("not a flow"))?;
        flow.rsample_with_log_prob(shape.0, &generator.on(&device))
    }

    /// Two forms of one parameter: probabilities and logits, or a covariance and its factor.
    fn parameter_forms(own: Held<Shared>) -> (Tensor, Tensor) {
        let forms = (downcast::<Bernoulli>(&own).map(|own| (own.probs(), own.logits())))
            .or_else(|| downcast::<Categorical>(&own).map(|own| (own.probs(), own.logits())))
            .or_else(|| {
                downcast::<MultivariateNormal>(&own)
                    .map(|own| (own.covariance_matrix(), own.scale_tril()))
            });
        forms.ok_or_else(|| type_error("its parameters have one form"))?
    }

    fn normal_cdf(own: Held<Shared>, value: Tensor, is_inverse: bool) -> Tensor {
        let normal = downcast::<Normal>(&own).ok_or_else(|| type_error("not a Normal"))?;
        if is_inverse { normal.icdf(&value) } else { normal.cdf(&value) }
    }

    fn transform(name: String, parameters: Vec<Tensor>) -> Held<Bijection> {
        match (&*name, &parameters[..]) {
            ("AffineTransform", [loc, scale]) => share_transform(AffineTransform::new(loc, scale)),
            ("ExpTransform", []) => share_transform(ExpTransform),
            ("SigmoidTransform", []) => share_transform(SigmoidTransform),
            ("SoftplusTransform", []) => share_transform(SoftplusTransform),
            ("TanhTransform", []) => share_transform(TanhTransform),
            _ => return Err(value_error(format!("there is no transform {name}"))),
        }
    }

    fn compose_transforms(parts: Vec<Held<Bijection>>) -> Held<Bijection> {
        require(!parts.is_empty(), "there must be a transform")?;
        share_transform(Vec::from_iter(parts.iter().map(|part| Bijection::clone(part))))
    }

    fn transform_in_python(
        forward: Callback, inverse: Callback, log_abs_det_jacobian: Callback, event_dim: usize,
    ) -> Held<Bijection> {
        share_transform(TransformInPython { forward, inverse, log_abs_det_jacobian, event_dim })
    }

    fn apply_transform(own: Held<Bijection>, x: Tensor, is_inverse: bool) -> Tensor {
        if is_inverse { own.inverse(&x) } else { own.forward(&x) }
    }

    fn log_abs_det_jacobian(own: Held<Bijection>, x: Tensor, y: Tensor) -> Tensor {
        own.log_abs_det_jacobian(&x, &y)
    }
}
