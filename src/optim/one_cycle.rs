//! The one-cycle policy (Smith and Topin, 2017).

use super::schedule::half_cosine;
use super::{fraction, non_negative};
use crate::io::{StateVisitor, Stateful};

/// A learning rate that rises to a peak and then falls far below its start, and a momentum that does the opposite. It is
/// PyTorch's `OneCycleLR`, with its defaults.
///
/// ```
/// use tapegrad::{nn, optim, prelude::*};
///
/// # let model = nn::LayerNorm::new(8, &Device::cpu());
/// let (mut optimizer, mut cycle) = (optim::Sgd::new(&model, 0.0), optim::OneCycle::new(0.1, 1000));
/// // Before each step. Leave the first line out for a constant momentum.
/// optimizer = optimizer.momentum(cycle.momentum());
/// optimizer.set_lr(cycle.next_lr());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct OneCycle {
    peak: f64,
    steps: u64,
    rising_share: f64,
    /// From the peak to the first rate, and from that to the last.
    divisors: [f64; 2],
    momenta: [f64; 2],
    is_linear: bool,
    taken: u64,
}

impl OneCycle {
    /// A cycle of `steps`, after which it stays at its end.
    #[track_caller]
    pub fn new(max_lr: f64, steps: u64) -> Self {
        check_value!(steps > 0, "steps must be at least 1");
        let peak = non_negative("max_lr", max_lr);
        Self {
            peak,
            steps,
            rising_share: 0.3,
            divisors: [25.0, 1e4],
            momenta: [0.85, 0.95],
            is_linear: false,
            taken: 0,
        }
    }

    /// Sets the share of the steps in which the rate rises: 0.3 by default.
    #[track_caller]
    pub fn pct_start(self, share: f64) -> Self {
        Self { rising_share: fraction("pct_start", share), ..self }
    }

    /// Sets the peak over the first rate, and the first over the last: 25 and 10,000 by default.
    #[track_caller]
    pub fn div_factors(self, first: f64, last: f64) -> Self {
        check_value!(
            first > 0.0 && last > 0.0,
            "div_factors must be positive, but are {first} and {last}"
        );
        Self { divisors: [first, last], ..self }
    }

    /// Sets the momentum at the peak, and that at both ends: 0.85 and 0.95 by default.
    #[track_caller]
    pub fn momentum_range(self, base: f64, max: f64) -> Self {
        Self { momenta: [fraction("base", base), fraction("max", max)], ..self }
    }

    /// Sets whether each phase is a line. By default it is half a cosine.
    pub fn linear(self, is_linear: bool) -> Self {
        Self { is_linear, ..self }
    }

    /// The rate of a step. The first is step 0.
    pub fn lr_at(&self, step: u64) -> f64 {
        let first = self.peak / self.divisors[0];
        self.through([first, self.peak, first / self.divisors[1]], step)
    }

    /// The momentum of the next step, for SGD's `momentum` or Adam's first beta. Take it before the rate.
    pub fn momentum(&self) -> f64 {
        self.momentum_at(self.taken)
    }

    /// The momentum of a step. The first is step 0.
    pub fn momentum_at(&self, step: u64) -> f64 {
        let [base, max] = self.momenta;
        self.through([max, base, max], step)
    }

    /// The rate of the next step, which it counts as taken.
    #[must_use = "pass it to the optimizer's `set_lr`"]
    pub fn next_lr(&mut self) -> f64 {
        let lr = self.lr_at(self.taken);
        self.taken = self.taken.saturating_add(1);
        lr
    }

    fn through(&self, [first, middle, last]: [f64; 3], step: u64) -> f64 {
        let (turn, end) = (self.rising_share * self.steps as f64 - 1.0, (self.steps - 1) as f64);
        let (from, to, progress) = match step as f64 {
            step if step < turn => (first, middle, step / turn),
            step if step == turn => return middle,
            step => (middle, last, ((step - turn) / (end - turn)).min(1.0)),
        };
        to + (from - to) * if self.is_linear { 1.0 - progress } else { half_cosine(progress) }
    }
}

/// The state is the count alone.
impl Stateful for OneCycle {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        state.field("step", &mut self.taken);
    }
}
