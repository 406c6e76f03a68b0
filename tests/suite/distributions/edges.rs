//! Tails, masked classes and invalid arguments.

use tapegrad::autograd::{grad, value_and_grad};
use tapegrad::distributions::*;
use tapegrad::{nn, optim, prelude::*};

use super::families::on_each_device;
use crate::support::*;

const INF: f32 = f32::INFINITY;
const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

type Family = fn(&Tensor) -> Box<dyn Distribution>;

#[track_caller]
fn assert_finite(x: &Tensor) {
    assert!(doubles(x).iter().all(|x| x.is_finite()), "{x} on {}", x.device());
}

#[test]
fn masked_classes_change_nothing_and_are_never_drawn() {
    on_each_device(|device| {
        let (rng, kept) = (Generator::new(0, device), Tensor::from_indices(&[0, 2], device));
        let (masked, other) =
            (vector(&[0.5, -INF, -1.0], device), vector(&[0.1, -INF, 0.7], device));
        let is_masked = masked.isinf();
        type Make<'a> = &'a dyn Fn(&Tensor) -> Categorical;
        let makers: [(Make, Tensor); 2] = [
            (&|x| Categorical::from_logits(x), masked.clone()),
            (&|x| Categorical::from_probs(x), masked.exp()),
        ];
        for (make, given) in makers {
            let all = |x: &Tensor, other: &Tensor| {
                make(x).entropy()
                    + 2 * kl_divergence(&make(x), &Categorical::from_logits(other))
                    + make(x).log_prob(&kept.select(0, 0))
            };
            let with = value_and_grad(|x: &Tensor| all(x, &other))(&given);
            let without =
                value_and_grad(|x: &Tensor| all(x, &other.index(&[&kept])))(&given.index(&[&kept]));
            assert_close(&with.0, &without.0, 1e-6, "the value");
            assert_close(&with.1.index(&[&kept]), &without.1, 1e-5, "the gradient");
            assert_finite(&with.1);
            assert_eq!(
                make(&given).sample([5000], &rng).bincount(3).to_vec::<i64>().unwrap()[1],
                0
            );
            assert_eq!(
                doubles(&kl_divergence(
                    &Categorical::from_logits(given.zeros_like()),
                    &make(&given)
                )),
                [f64::INFINITY]
            );
            assert_eq!(doubles(&make(&given).log_prob(&kept.ones_like())), [IMPOSSIBLE; 2]);
        }

        let relaxed = |x: &Tensor| RelaxedOneHotCategorical::from_logits(0.05, x);
        let shares = relaxed(&masked).sample([200], &rng);
        assert_eq!(read(&shares.max(0).masked_select(&is_masked).unwrap()), [0.0]);
        let narrowed = relaxed(&masked.index(&[&kept])).log_prob(&shares.index_select(1, &kept));
        assert_close(&relaxed(&masked).log_prob(&shares), &narrowed, 1e-6, "the relaxed density");
        assert_finite(&grad(|x: &Tensor| {
            relaxed(x).log_prob(&relaxed(x).rsample([200], &rng)).sum(..)
        })(&masked));

        let coins = vector(&[-INF, INF, -200.0], device);
        let (entropy, gradient) =
            value_and_grad(|x: &Tensor| Bernoulli::from_logits(x).entropy().sum(..))(&coins);
        assert_eq!((read(&entropy), read(&gradient)), (vec![0.0], vec![0.0; 3]));
        assert_eq!(
            doubles(&Bernoulli::from_logits(&coins).log_prob(&coins.ones_like())),
            [IMPOSSIBLE, 0.0, -200.0]
        );
        assert_eq!(
            read(&Bernoulli::from_probs(coins.sigmoid()).sample([999], &rng).mean(0)),
            [0.0, 1.0, 0.0]
        );
    });
}

#[test]
fn extreme_parameters_give_finite_draws_densities_and_gradients() {
    on_each_device(|device| {
        let x = vector(&[1e-3, 0.03, 1.0, 1e3, 1e6], device);
        let makers: [Family; 7] = [
            |x| Box::new(Gamma::new(x, 3)),
            |x| Box::new(Beta::new(x, x.flip(0))),
            |x| Box::new(Beta::new(x, x)),
            |x| Box::new(Dirichlet::new(x.unsqueeze(1).expand([5, 3]))),
            |x| Box::new(StudentT::new(x, 0, 1)),
            |x| Box::new(Poisson::new(x)),
            |x| Box::new(RelaxedBernoulli::from_logits(x, x.log())),
        ];
        for make in makers {
            let drawn = |x: &Tensor| make(x).draw(&[300], &Generator::new(0, device));
            assert_finite(&drawn(&x));
            let (total, gradient) =
                value_and_grad(|x: &Tensor| make(x).log_prob(&drawn(x)).mean(..))(&x);
            assert_finite(&total);
            assert_finite(&gradient);
        }
        let saturated = TransformedDistribution::new(Normal::new(&x, 30), TanhTransform);
        let (actions, log_probs) =
            saturated.rsample_with_log_prob([50], &Generator::new(0, device));
        assert_finite(&log_probs);
        assert_finite(&saturated.log_prob(&actions));
    });
}

#[test]
fn tails_keep_their_digits_and_what_is_impossible_has_no_gradient() {
    on_each_device(|device| {
        let number = |x: f32| Tensor::full([], x, device);
        // From mpmath.
        assert_values(
            &StudentT::new(number(3.0), 0, 1).log_prob(&number(1e30)),
            &[-275.113_875_4],
            1e-6,
        );
        assert_values(
            &Poisson::new(number(1e7)).log_prob(&number(1.0003e7)),
            &[-9.428_091_3],
            1e-5,
        );
        assert_values(
            &Gamma::new(number(1e7), 1).log_prob(&number(1.0003e7)),
            &[-9.428_196_3],
            1e-4,
        );
        assert_values(&Normal::new(number(0.0), 2).cdf(&number(-20.0)), &[7.619_853e-24], 2e-5);
        assert_values(&Normal::new(number(1.0), 2).icdf(&number(1e-30)), &[-21.928_049_4], 1e-6);

        let makers: [Family; 6] = [
            |x| Box::new(Gamma::new(x, x)),
            |x| Box::new(Beta::new(x, x)),
            |x| Box::new(Exponential::new(x)),
            |x| Box::new(LogNormal::new(x, x)),
            |x| Box::new(Uniform::new(0, x)),
            |x| {
                Box::new(MixtureSameFamily::new(
                    Categorical::from_logits(x.expand(2)),
                    Uniform::new(0, x.expand(2)),
                ))
            },
        ];
        for make in makers {
            let (density, gradient) =
                value_and_grad(|x: &Tensor| make(x).log_prob(&number(-1.0)))(&number(2.0));
            assert_eq!((doubles(&density), doubles(&gradient)), (vec![IMPOSSIBLE], vec![0.0]));
            assert!(doubles(&make(&number(2.0)).log_prob(&number(f32::NAN)))[0].is_nan());
        }
        let (narrow, wide) = (Uniform::new(0, number(1.0)), Uniform::new(-1, number(3.0)));
        assert_values(
            &Tensor::stack(&[kl_divergence(&narrow, &wide), kl_divergence(&wide, &narrow)], 0),
            &[4f64.ln(), f64::INFINITY],
            1e-6,
        );
        assert_eq!(
            doubles(&Poisson::new(number(0.0)).log_prob(&vector(&[0.0, 1.0], device))),
            [0.0, IMPOSSIBLE]
        );
    });
}

#[test]
fn an_invalid_parameter_is_a_fault_of_all_that_follows() {
    on_each_device(|device| {
        let (rng, bad, good) =
            (Generator::new(0, device), vector(&[1.0, -1.0], device), vector(&[0.5, 0.5], device));
        let skewed = vector(&[1.0, 0.5, 0.0, 1.0], device).reshape([2, 2]);
        let cases: [(Box<dyn Distribution>, &str); 19] = [
            (Box::new(Normal::new(0, &bad)), "scale positive"),
            (Box::new(Normal::new(bad.log(), 1)), "loc must be finite"),
            (Box::new(LogNormal::new(&good, 0)), "LogNormal"),
            (Box::new(Uniform::new(&bad, 0.75)), "low must be below high"),
            (Box::new(Laplace::new(0, &bad)), "Laplace"),
            (Box::new(StudentT::new(&bad, 0, 1)), "df and scale positive"),
            (Box::new(Exponential::new(&bad)), "rate must be positive"),
            (Box::new(Gamma::new(&bad, 1)), "Gamma"),
            (Box::new(Beta::new(1, &bad)), "Beta"),
            (Box::new(Dirichlet::new(&bad)), "Dirichlet"),
            (Box::new(Bernoulli::from_probs(&good * 3)), "probs must be from 0 to 1"),
            (Box::new(Categorical::from_probs(good.zeros_like())), "no positive, finite sum"),
            (Box::new(Categorical::from_logits(&good * -INF)), "has only -∞"),
            (Box::new(Poisson::new(&bad)), "Poisson"),
            (Box::new(RelaxedBernoulli::from_probs(0, &good)), "temperature must be positive"),
            (Box::new(MultivariateNormal::new(&good, bad.diag_embed())), "not positive definite"),
            (Box::new(MultivariateNormal::new(&good, &skewed)), "not symmetric"),
            (
                Box::new(MultivariateNormal::from_scale_tril(&good, &skewed)),
                "must be lower triangular",
            ),
            (
                Box::new(TransformedDistribution::new(
                    Normal::new(&good, 1),
                    AffineTransform::new(&good, 0),
                )),
                "scale not 0",
            ),
        ];
        for (distribution, cause) in cases {
            let drawn = distribution.sample([3], &rng);
            let value = Tensor::full(
                drawn.shape(),
                if distribution.has_rsample() { 0.5 } else { 1.0 },
                device,
            );
            for result in [drawn.float(), distribution.log_prob(&value)] {
                assert_fails(result.to_vec::<f32>(), cause);
                assert_fails(result.to_vec::<f32>(), "edges.rs");
            }
        }

        let layer = nn::Linear::new(2, 2, &rng);
        let before = all_values(&layer);
        optim::Sgd::new(&layer, 0.1)
            .step(&Normal::new(layer.forward(&good), &bad).rsample([], &rng).sum(..).backward());
        assert_fails(layer.weight.value().to_vec::<f32>(), "step was skipped");
        assert_eq!(all_values(&layer), before);
    });
}

#[test]
fn values_and_shapes_that_do_not_fit_are_refused() {
    on_each_device(|device| {
        let half = vector(&[0.5, 0.5], device);
        assert_fails(
            Bernoulli::from_probs(&half).log_prob(&half).to_vec::<f32>(),
            "neither 0 nor 1",
        );
        assert_fails(Poisson::new(&half).log_prob(&half).to_vec::<f32>(), "not a count");
        assert_fails(
            Categorical::from_probs(&half).log_prob(&half).to_vec::<f32>(),
            "not a whole number",
        );
        assert_fails(
            Categorical::from_probs(&half).log_prob(&(&half * 4)).to_vec::<f32>(),
            "index 2 is out of range",
        );
        assert_fails(Dirichlet::new(&half).log_prob(&(&half * 1.01)).to_vec::<f32>(), "sum to 1");
        assert_fails(TanhTransform.inverse(&(&half * 3)).to_vec::<f32>(), "outside its range");
    });
    let (rng, x) = (Generator::new(0, &Device::cpu()), Tensor::ones([2, 3], &Device::cpu()));
    let normal = Normal::new(&x, 1);
    refuses("a parameter must be a tensor", || Normal::new(0.0, 1.0));
    refuses("Gamma: shapes [2, 3] and [3, 2] do not broadcast", || Gamma::new(&x, x.t()));
    refuses("does not fit a batch [2, 3] of events []", || normal.log_prob(&x.t()));
    let (vectors, choice) = (Independent::new(&normal, 1), Categorical::from_probs(x.t()));
    refuses("does not fit a batch [2] of events [3]", || vectors.log_prob(&x.narrow(1, 0, 1)));
    refuses("does not have 3 axes", || Independent::new(&normal, 3));
    refuses("weights [3, 2] do not fit", || MixtureSameFamily::new(choice, &normal));
    refuses("does not fit a mean of shape [2, 3]", || MultivariateNormal::new(&x, &x));
    refuses("has no closed form", || TransformedDistribution::new(&normal, ExpTransform).entropy());
    let widening =
        TransformedDistribution::new(Normal::new(x.sum(..), 1), AffineTransform::new(&x, 1));
    refuses("expand the base's parameters", || widening.sample([], &rng));
    let joined = |axes| Independent::new(normal.clone(), axes);
    refuses("the events' shapes [3] and [2, 3] differ", || kl_divergence(&joined(1), &joined(2)));
}

#[test]
fn large_parameters_cancel_nothing() {
    on_each_device(|device| {
        let number = |x: f32| Tensor::full([], x, device);
        let (narrow, narrower) = (number(1e7), number(1.25e7));
        // From mpmath.
        assert_values(&Beta::new(&narrow, &narrow).log_prob(&number(0.5)), &[8.179_830_051], 1e-6);
        assert_values(
            &Beta::new(number(3.0), &narrow).log_prob(&number(2e-7)),
            &[14.811_243_132],
            1e-6,
        );
        assert_values(&Beta::new(&narrow, &narrow).entropy(), &[-7.679_830_088], 1e-6);
        assert_values(
            &kl_divergence(&Beta::new(&narrow, &narrow), &Beta::new(&narrower, &narrower)),
            &[0.013_428_225],
            5e-4,
        );
        assert_values(
            &kl_divergence(&Gamma::new(&narrow, &narrow), &Gamma::new(&narrower, &narrower)),
            &[0.013_428_225],
            5e-4,
        );
        let poissons =
            |p: f32, q: f32| kl_divergence(&Poisson::new(number(p)), &Poisson::new(number(q)));
        assert_values(&poissons(8_388_608.0, 8_392_704.0), &[0.999_674_598], 1e-5);
        assert_values(
            &Tensor::stack(&[poissons(1e-30, 1e20), poissons(0.0, 2e20), poissons(1.0, 0.0)], 0),
            &[1e20, 2e20, f64::INFINITY],
            1e-6,
        );
        assert_eq!(read(&Bernoulli::from_logits(number(1e-8)).logits()), [1e-8]);
    });
}

#[test]
fn tiny_draws_finite_masks_and_unused_components_spoil_nothing() {
    on_each_device(|device| {
        let (rng, sparse) = (Generator::new(0, device), Tensor::full([10], 0.05, device));
        let scored = |x: &Tensor| {
            65_536
                * Dirichlet::new(x.full_like(3))
                    .log_prob(&Dirichlet::new(x).rsample([99], &rng))
                    .mean(0)
        };
        assert_finite(&grad(scored)(&sparse));
        let masked = vector(&[0.0, 1.0, f32::MIN], device);
        let both_kinds = |x: &Tensor| {
            let classes = Categorical::from_logits(x);
            9 * (classes.entropy()
                + kl_divergence(&classes, &Categorical::from_logits(x.zeros_like())))
        };
        assert_finite(&grad(both_kinds)(&masked));
        let second = Categorical::from_probs(vector(&[0.0, 1.0], device));
        let shapes = vector(&[0.5, 4.0], device);
        assert_values(
            &MixtureSameFamily::new(second.clone(), StudentT::new(&shapes, 0, 1)).variance(),
            &[2.0],
            1e-6,
        );
        let at_zero = MixtureSameFamily::new(second, Gamma::new(shapes.clamp_max(1), 1))
            .log_prob(&Tensor::zeros([], device));
        assert_eq!(read(&at_zero), [0.0]);
    });
}
