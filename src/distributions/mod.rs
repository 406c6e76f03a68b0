//! Probability distributions, as in `torch.distributions`.
//!
//! Parameters are tensors or numbers that broadcast to a batch of distributions. A draw has the shape
//! `[..sample, ..batch, ..event]`, and is made on the device. Everything works under `grad`, `jvp` and `vmap`.
//!
//! An invalid parameter, such as a scale of 0, is a fault of all that is computed from it. Halves are computed and
//! returned in f32.
//!
//! ```
//! use tapegrad::distributions::{Distribution, Normal, kl_divergence};
//! use tapegrad::prelude::*;
//!
//! let rng = Generator::new(0, &Device::auto()?);
//! let mean = Tensor::ones([2], rng.device()).requires_grad();
//! let (posterior, prior) = (Normal::new(&mean, 1.0), Normal::new(mean.zeros_like(), 1.0));
//! assert_eq!(posterior.rsample([5], &rng).shape(), [5, 2]);
//! let grads = kl_divergence(&posterior, &prior).sum(..).backward();
//! assert_eq!(grads[&mean].to_vec::<f32>()?, [1.0, 1.0]);
//! # Ok::<(), tapegrad::Error>(())
//! ```

mod arguments;
mod bernoulli;
mod categorical;
mod dirichlet;
mod gamma;
mod independent;
mod location_scale;
mod mixture;
mod multivariate_normal;
mod normal;
mod poisson;
mod relaxed;
mod transformed;
mod transforms;

use std::any::type_name;
use std::sync::Arc;

pub use bernoulli::Bernoulli;
pub use categorical::Categorical;
pub use dirichlet::{Beta, Dirichlet};
pub use gamma::{Exponential, Gamma};
pub use independent::Independent;
pub use location_scale::{Laplace, StudentT, Uniform};
pub use mixture::MixtureSameFamily;
pub use multivariate_normal::MultivariateNormal;
pub use normal::{LogNormal, Normal};
pub use poisson::Poisson;
pub use relaxed::{RelaxedBernoulli, RelaxedOneHotCategorical};
pub use transformed::TransformedDistribution;
pub use transforms::{
    AffineTransform, ExpTransform, SigmoidTransform, SoftplusTransform, TanhTransform, Transform,
};

use crate::{Generator, Shape, Tensor};

/// A batch of distributions. Implement it for a family of your own.
///
/// A method that has no closed form for a family panics.
pub trait Distribution {
    /// The shape of the batch.
    fn batch_shape(&self) -> &[usize];

    /// The shape of one draw from one distribution: `[]` unless it is over vectors, say.
    fn event_shape(&self) -> &[usize] {
        &[]
    }

    /// The logarithm of the density or the probability of `value [.., ..event]`, whose other axes broadcast with the batch.
    ///
    /// It is −∞ where a density is 0. A value that a discrete distribution cannot take is a fault.
    #[track_caller]
    fn log_prob(&self, value: &Tensor) -> Tensor;

    /// Draws `[..shape, ..batch, ..event]`, as a function of the parameters if it [`has_rsample`](Self::has_rsample). This is
    /// what a family implements, and what a `&dyn Distribution` offers.
    #[track_caller]
    fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor;

    /// Whether gradients can pass through its draws.
    fn has_rsample(&self) -> bool {
        false
    }

    /// Draws `[..shape, ..batch, ..event]`, as constants to every derivative.
    #[track_caller]
    fn sample<Form>(&self, shape: impl Shape<Form>, rng: &Generator) -> Tensor
    where
        Self: Sized,
    {
        self.draw(&shape.sizes(), rng).detach()
    }

    /// [`sample`](Self::sample), with derivatives by the parameters. It panics unless it [`has_rsample`](Self::has_rsample).
    #[track_caller]
    fn rsample<Form>(&self, shape: impl Shape<Form>, rng: &Generator) -> Tensor
    where
        Self: Sized,
    {
        expect_rsample(self);
        self.draw(&shape.sizes(), rng)
    }

    /// The entropy of each distribution, in nats.
    #[track_caller]
    fn entropy(&self) -> Tensor {
        lacks::<Self>("entropy")
    }

    /// The mean, `[..batch, ..event]`.
    #[track_caller]
    fn mean(&self) -> Tensor {
        lacks::<Self>("mean")
    }

    /// The variance of each value, `[..batch, ..event]`.
    #[track_caller]
    fn variance(&self) -> Tensor {
        lacks::<Self>("variance")
    }
}

#[track_caller]
fn lacks<D: ?Sized>(method: &str) -> Tensor {
    mistake!(
        Usage,
        "{method}: {} has no closed form of it; estimate it from samples",
        type_name::<D>()
    )
}

#[track_caller]
fn expect_rsample<D: Distribution>(distribution: &D) {
    let family = type_name::<D>();
    check_usage!(
        distribution.has_rsample(),
        "rsample: no gradient can pass through the draws of {family}; use sample"
    );
}

#[track_caller]
fn expect_same_events(p: &impl Distribution, q: &impl Distribution) {
    let (own, others) = (p.event_shape(), q.event_shape());
    check_shape!(own == others, "kl_divergence: the events' shapes {own:?} and {others:?} differ");
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<D: Distribution + ?Sized> Distribution for $pointer {
            fn batch_shape(&self) -> &[usize] {
                D::batch_shape(self)
            }

            fn event_shape(&self) -> &[usize] {
                D::event_shape(self)
            }

            fn log_prob(&self, value: &Tensor) -> Tensor {
                D::log_prob(self, value)
            }

            fn draw(&self, shape: &[usize], rng: &Generator) -> Tensor {
                D::draw(self, shape, rng)
            }

            fn has_rsample(&self) -> bool {
                D::has_rsample(self)
            }

            fn entropy(&self) -> Tensor {
                D::entropy(self)
            }

            fn mean(&self) -> Tensor {
                D::mean(self)
            }

            fn variance(&self) -> Tensor {
                D::variance(self)
            }
        }
    )*};
}

pointers!(&D, Box<D>, Arc<D>);

/// A family whose divergence from a `Q` has a closed form.
#[diagnostic::on_unimplemented(
    message = "the divergence of `{Self}` from `{Q}` has no closed form here",
    note = "estimate it as the mean of `p.log_prob(&x) - q.log_prob(&x)`, for draws `x` from `p`"
)]
pub trait KlDivergence<Q = Self> {
    /// As [`kl_divergence`].
    #[track_caller]
    fn kl_divergence(&self, q: &Q) -> Tensor;
}

/// KL(`p` ‖ `q`), for batches that broadcast. It is ∞ where `p` can give what `q` cannot.
#[track_caller]
pub fn kl_divergence<P: KlDivergence<Q>, Q>(p: &P, q: &Q) -> Tensor {
    p.kl_divergence(q)
}
