//! Learning rates against PyTorch's, and across a checkpoint.

use tapegrad::io::{Checkpoint, Stateful};
use tapegrad::optim::{OneCycle, ReduceLrOnPlateau, Schedule};
use tapegrad::prelude::*;

use crate::support::*;

/// What `next` gives for each of `count` steps, with a new schedule that resumes from a checkpoint after every one.
fn resumed<S: Stateful + Clone>(
    new: &S,
    count: usize,
    next: impl Fn(&mut S, usize) -> Vec<f64>,
) -> Vec<f64> {
    let mut schedule = new.clone();
    let step = |step| {
        let values = next(&mut schedule, step);
        let bytes = Checkpoint::new().part("schedule", &mut schedule).to_bytes().unwrap();
        schedule = new.clone();
        Checkpoint::new().part("schedule", &mut schedule).load_bytes(&bytes).unwrap();
        values
    };
    (0..count).flat_map(step).collect()
}

#[test]
fn schedules_give_pytorchs_rates() {
    let known = fixture("schedules", &Device::cpu());
    for (label, schedule) in [
        ("constant", Schedule::constant(0.1)),
        ("cosine", Schedule::cosine(0.1, 14).min_lr(0.01)),
        ("linear", Schedule::linear(0.1, 10).min_lr(0.01)),
        ("step", Schedule::step_decay(0.1, 4, 0.5)),
        ("polynomial", Schedule::polynomial(0.1, 12, 2.5)),
        ("restarts", Schedule::cosine_with_restarts(0.1, 3, 2).min_lr(0.01)),
        ("equal_restarts", Schedule::cosine_with_restarts(0.1, 5, 1)),
        ("multi_step", Schedule::multi_step(0.1, [10, 5, 10], 0.5)),
        ("function", Schedule::from_fn(0.1, |step| (step as f64 + 1.0).powf(-0.5))),
    ] {
        assert_values(
            &known[label],
            &resumed(&schedule.warm_up(3), 15, |own, _| vec![own.next_lr()]),
            1e-7,
        );
    }
    assert_eq!(Schedule::cosine(0.1, 2).warm_up(5).min_lr(0.01).lr_at(u64::MAX), 0.01);
    assert!((0.0..=0.1).contains(&Schedule::cosine_with_restarts(0.1, 1, 3).lr_at(u64::MAX)));
    assert!(Schedule::from_fn(0.1, |_| f64::NAN).lr_at(0).is_nan());
}

#[test]
fn one_cycle_gives_pytorchs_rates_and_momenta() {
    let (known, plain) = (fixture("schedules", &Device::cpu()), OneCycle::new(0.1, 15));
    let other =
        plain.clone().pct_start(0.5).linear(true).momentum_range(0.5, 0.75).div_factors(4.0, 8.0);
    for (label, cycle) in [("one_cycle", &plain), ("one_cycle_options", &other)] {
        let ours = resumed(cycle, 15, |own, _| vec![own.momentum(), own.next_lr()]);
        for (ours, theirs) in ours.into_iter().zip(doubles(&known[label])) {
            assert_near(&[ours], &[theirs], 1e-7, label);
        }
    }
    assert_eq!(plain.lr_at(1000), plain.lr_at(14));
    for (share, steps) in [(0.0, 1), (1.0, 1), (0.5, 2), (1.0, 5)] {
        assert!((0..7).all(|step| OneCycle::new(0.1, steps).pct_start(share).lr_at(step) > 0.0));
    }
}

#[test]
fn a_plateau_lowers_the_rate_when_pytorch_does() {
    let known = fixture("schedules", &Device::cpu());
    let (metrics, new) = (doubles(&known["metrics"]), || ReduceLrOnPlateau::new(0.1));
    for (label, plateau) in [
        ("plateau", new().factor(0.5).patience(1).threshold(0.1).cooldown(2).min_lr(0.02)),
        ("plateau_of_a_maximum", new().maximize(true).patience(2).absolute_threshold(0.5)),
    ] {
        assert_values(
            &known[label],
            &resumed(&plateau, metrics.len(), |own, step| vec![own.next_lr(metrics[step])]),
            1e-7,
        );
    }
    // A negative loss that creeps upwards is no improvement, and nor is NaN.
    let mut plateau = new().patience(1).threshold(0.1);
    assert_eq!(
        [-1.0, -0.95, f64::NAN].map(|loss| plateau.next_lr(loss) < 0.1),
        [false, false, true]
    );
}
