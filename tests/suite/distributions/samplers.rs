//! Goodness of fit, against `rand_distr`'s samplers, and the derivatives of draws.

use rand::prelude::*;
use tapegrad::autograd::{grad, jvp, vmap};
use tapegrad::distributions::{self as ours, Distribution};
use tapegrad::prelude::*;

use super::families::{FAMILIES, on_each_device, parameters};
use crate::ops::table::upstream;
use crate::support::*;

const DRAWS: usize = 60_000;
/// Of the two-sample Kolmogorov–Smirnov statistic. Chance passes it once in 8,000 times.
const CRITICAL: f64 = 2.2;

fn distance(mut a: Vec<f64>, mut b: Vec<f64>) -> f64 {
    [&mut a, &mut b].into_iter().for_each(|draws| draws.sort_by(f64::total_cmp));
    let gap = |x: &f64| a.partition_point(|y| y <= x).abs_diff(b.partition_point(|y| y <= x));
    a.iter().chain(&b).map(gap).max().unwrap() as f64 / (2.0 * DRAWS as f64).sqrt()
}

/// Ours for a scalar parameter, as one number a draw.
type Ours = fn(&Tensor, &Generator) -> Tensor;
/// The same from `rand_distr`.
type Theirs = fn(f64, &mut StdRng) -> f64;

fn draws(distribution: impl Distribution, rng: &Generator) -> Tensor {
    distribution.sample([DRAWS], rng)
}

fn of<D: rand_distr::Distribution<f64>, E: std::fmt::Debug>(
    distribution: Result<D, E>,
    rng: &mut StdRng,
) -> f64 {
    distribution.unwrap().sample(rng)
}

fn beside(x: &Tensor, values: &[f32]) -> Tensor {
    vector(values, x.device())
}

/// `[x, 1, 2]`
fn weights(x: &Tensor) -> Tensor {
    Tensor::cat(&[x.reshape(1), beside(x, &[1.0, 2.0])], 0)
}

fn gumbel(rng: &mut StdRng) -> f64 {
    of(rand_distr::Gumbel::new(0.0, 1.0), rng)
}

fn normal(rng: &mut StdRng) -> f64 {
    of(rand_distr::Normal::new(0.0, 1.0), rng)
}

/// Each sampler at some values of a parameter, beside another value that must not fit.
#[rustfmt::skip]
const SAMPLERS: &[(&str, &[[f64; 2]], Ours, Theirs)] = &[
    ("Normal", &[[2.0, 2.25]], |x, g| draws(ours::Normal::new(1, x), g), |x, r| of(rand_distr::Normal::new(1.0, x), r)),
    ("LogNormal", &[[2.0, 2.25]], |x, g| draws(ours::LogNormal::new(1, x), g), |x, r| of(rand_distr::LogNormal::new(1.0, x), r)),
    ("Uniform", &[[2.0, 2.07]], |x, g| draws(ours::Uniform::new(-1, x), g), |x, r| r.random_range(-1.0..x)),
    ("Exponential", &[[2.0, 2.15]], |x, g| draws(ours::Exponential::new(x), g), |x, r| of(rand_distr::Exp::new(x), r)),
    ("Laplace", &[[2.0, 2.3]], |x, g| draws(ours::Laplace::new(1, x), g), |x, r| 1.0 + x * (of(rand_distr::Exp::new(1.0), r) - of(rand_distr::Exp::new(1.0), r))),
    ("StudentT", &[[0.5, 0.6], [3.0, 9.0]], |x, g| draws(ours::StudentT::new(x, 1, 2), g), |x, r| 1.0 + 2.0 * of(rand_distr::StudentT::new(x), r)),
    ("Gamma", &[[0.1, 0.11], [0.99, 1.05], [1.0, 1.06], [4.5, 4.65], [1e6, 1.0001e6]],
        |x, g| draws(ours::Gamma::new(x, 2), g), |x, r| of(rand_distr::Gamma::new(x, 0.5), r)),
    ("Beta", &[[0.2, 0.22], [5.0, 5.3]], |x, g| draws(ours::Beta::new(x, 1.5), g), |x, r| of(rand_distr::Beta::new(x, 1.5), r)),
    ("Dirichlet", &[[0.3, 0.33]], |x, g| draws(ours::Dirichlet::new(weights(x)), g).select(1, 0), |x, r| of(rand_distr::Beta::new(x, 3.0), r)),
    ("Bernoulli", &[[0.1, 0.125], [0.7, 0.73]], |x, g| draws(ours::Bernoulli::from_probs(x), g), |x, r| r.random_bool(x).into()),
    ("Categorical", &[[1.5, 1.7]], |x, g| draws(ours::Categorical::from_probs(weights(x)), g),
        |x, r| r.sample(rand_distr::weighted::WeightedIndex::new([x, 1.0, 2.0]).unwrap()) as f64),
    ("Poisson", &[[0.3, 0.34], [9.9, 10.15], [10.0, 10.25], [70.0, 70.6], [4e6, 4.0002e6]],
        |x, g| draws(ours::Poisson::new(x), g), |x, r| of(rand_distr::Poisson::new(x), r)),
    ("RelaxedBernoulli", &[[2.0, 2.2]], |x, g| draws(ours::RelaxedBernoulli::from_logits(x, x.ones_like()), g),
        |x, r| 1.0 / (1.0 + ((gumbel(r) - gumbel(r) - 1.0) / x).exp())),
    ("RelaxedOneHotCategorical", &[[1.5, 1.7]], |x, g| draws(ours::RelaxedOneHotCategorical::from_probs(0.7, weights(x)), g).select(1, 0), |x, r| {
        let shares = [x, 1.0, 2.0].map(|weight| ((weight.ln() + gumbel(r)) / 0.7).exp());
        shares[0] / shares.iter().sum::<f64>()
    }),
    // The variance of the difference of the two values is 1 + 4 − 2x.
    ("MultivariateNormal", &[[1.5, 1.75]], |x, g| {
        let covariance = beside(x, &[1.0, 0.0, 0.0, 4.0]) + beside(x, &[0.0, 1.0, 1.0, 0.0]) * x;
        draws(ours::MultivariateNormal::new(beside(x, &[0.0, 3.0]), covariance.reshape([2, 2])), g).diff(1, 1)
    }, |x, r| 3.0 + (5.0 - 2.0 * x).sqrt() * normal(r)),
    ("MixtureSameFamily", &[[1.5, 1.7]], |x, g| {
        draws(ours::MixtureSameFamily::new(ours::Categorical::from_probs(weights(x)), ours::Normal::new(beside(x, &[-4.0, 0.0, 1.0]), 1)), g)
    }, |x, r| [-4.0, 0.0, 1.0][r.sample(rand_distr::weighted::WeightedIndex::new([x, 1.0, 2.0]).unwrap())] + normal(r)),
    ("TransformedDistribution", &[[1.0, 1.15]], |x, g| draws(ours::TransformedDistribution::new(ours::Normal::new(0, x), ours::TanhTransform), g),
        |x, r| (x * normal(r)).tanh()),
];

#[test]
fn draws_fit_rand_distrs_and_not_those_of_a_nearby_parameter() {
    on_each_device(|device| {
        for (seed, (name, values, ours, theirs)) in (0..).zip(SAMPLERS) {
            for &[right, wrong] in *values {
                let drawn =
                    doubles(&ours(&Tensor::full([], right, device), &Generator::new(seed, device)));
                let [fit, misfit] = [right, wrong].map(|x| {
                    let mut rng = StdRng::seed_from_u64(seed);
                    distance(drawn.clone(), (0..DRAWS).map(|_| theirs(x, &mut rng)).collect())
                });
                assert!(
                    fit < CRITICAL && misfit > CRITICAL,
                    "{name} of {right} on {device}: {fit} and {misfit}"
                );
            }
        }
    });
}

/// Rejection mends most of a wrong constant's effect, so that a test of fit may miss it.
#[test]
fn rejection_samplers_draw_the_same_on_every_device() {
    let gamma: Ours = |x, rng| draws(ours::Gamma::new(x, 1), rng);
    let poisson: Ours = |x, rng| draws(ours::Poisson::new(x), rng);
    for (ours, x) in [(gamma, 0.3), (gamma, 4.5), (poisson, 3.0), (poisson, 10.0), (poisson, 70.0)]
    {
        let on = |device: &Device| {
            doubles(&ours(&Tensor::full([], x, device), &Generator::new(0, device)))
        };
        let expected = on(&Device::cpu());
        for device in both() {
            let pairs = on(&device).into_iter().zip(&expected);
            let others = pairs.filter(|&(got, &due)| !is_within(got, due, 1e-3 * due)).count();
            // Rounding decides a few attempts the other way.
            assert!(others < DRAWS / 1000, "{others} draws differ at {x} on {device}");
        }
    }
}

#[test]
fn draws_have_the_right_shape_and_a_finite_density_and_differ_between_examples() {
    on_each_device(|device| {
        let (known, rng) = (fixture("distributions", device), Generator::new(0, device));
        for (name, make) in FAMILIES {
            let inputs = parameters(&known, name);
            let (distribution, like) = (make(&inputs), &known[&format!("{name}/value")]);
            let drawn = distribution.sample((5, 4), &rng);
            assert_eq!(
                (&drawn.shape()[1..], drawn.dtype()),
                (like.shape(), like.dtype()),
                "{name}"
            );
            assert_eq!(
                drawn.shape()[2..],
                [distribution.batch_shape(), distribution.event_shape()].concat(),
                "{name}"
            );
            assert!(
                doubles(&distribution.log_prob(&drawn)).iter().all(|x| x.is_finite()),
                "{name}"
            );
            assert_eq!(distribution.log_prob(&distribution.sample([0], &rng)).numel(), 0, "{name}");

            for mapped in 0..inputs.len() {
                let draw = |x: &Tensor| {
                    let mut inputs = inputs.clone();
                    inputs[mapped] = x.clone();
                    make(&inputs).sample([20], &rng)
                };
                let [first, second] =
                    vmap(draw)(&Tensor::stack(&[&inputs[mapped]; 2], 0)).chunk_exact(0);
                assert_ne!(doubles(&first), doubles(&second), "{name}, over parameter {mapped}");
            }
        }
    });
}

#[test]
fn the_mean_gradient_of_draws_is_the_gradient_of_their_mean() {
    let known = fixture("distributions", &Device::cpu());
    for (name, make) in FAMILIES {
        let (inputs, rng) = (parameters(&known, name), || Generator::new(0, &Device::cpu()));
        if !make(&inputs).has_rsample() {
            refuses("no gradient can pass", || make(&inputs).rsample([], &rng()));
            continue;
        }
        let estimate = |x: &[Tensor], seed| {
            let mean = make(x).rsample([DRAWS / 4], &Generator::new(seed, &Device::cpu())).mean(0);
            (upstream(&mean) * mean).sum(..)
        };
        let gradients = |seed| grad(|x| estimate(x, seed))(&inputs[..]);
        let flat = |seed| Tensor::cat(&gradients(seed).map_leaves(|x| x.reshape(-1)), 0);
        let forward = jvp(|x| estimate(x, 0))(&inputs[..], &gradients(0)).1;
        assert_close(&forward, &flat(0).square().sum(0), 1e-4, name);
        assert!(!make(&inputs.map_leaves(Tensor::requires_grad)).sample([], &rng()).is_tracked());
        if let Some(expected) = known.get(&format!("{name}/mean/g")) {
            // Five standard errors, which must be too few to hide a bias of a tenth.
            let (runs, largest) =
                (Tensor::stack(&Vec::from_iter((0..36).map(flat)), 0), expected.abs().max(0));
            let allowed = 5 * runs.std(0, 1) / 6 + 1e-5 * &largest;
            let holds = (runs.mean(0) - expected).abs().le(&allowed) & allowed.lt(0.1 * largest);
            assert!(
                holds.all(0).item::<bool>().unwrap(),
                "{name}: {} is not {expected} ± {allowed}",
                runs.mean(0)
            );
        }
    }
}

/// The op table holds the derivatives of `igamma` to mpmath's.
#[test]
fn a_gamma_draw_keeps_its_quantile_to_the_second_order() {
    on_each_device(|device| {
        let shapes =
            vector(&[0.2, 0.9, 1.6, 7.0, 60.0], device).unsqueeze(1).expand([5, 50]).contiguous();
        let draw = |a: &Tensor| ours::Gamma::new(a, 1).rsample([], &Generator::new(0, device));
        let (moving, fixed) = (|a: &Tensor| a.igamma(draw(a)).sum(..), draw(&shapes));
        let standing = |a: &Tensor| a.igamma(&fixed).sum(..);
        let first = [grad(moving)(&shapes), grad(standing)(&shapes)];
        let second = [
            grad(|a| grad(moving)(a).sum(..))(&shapes),
            grad(|a| grad(standing)(a).sum(..))(&shapes),
        ];
        for ([left, size], tolerance) in [(first, 1e-5), (second, 1e-3)] {
            let shares = doubles(&(left.abs().max(1) / size.abs().max(1)));
            assert!(shares.iter().all(|&share| share < tolerance), "{shares:?} on {device}");
        }
    });
}
