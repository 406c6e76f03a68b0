//! Adafactor (Shazeer and Stern, 2018).

use smallvec::smallvec;

use super::shared_numbers::SharedNumbers;
use super::step::{COUNT, Slots, State, Update};
use super::{Rule, first_order, non_negative};
use crate::ir::{Dims, Moment};
use crate::tensor::Array;
use crate::{Module, Tensor};

const BY_ROW: &str = "row_var";
const BY_COLUMN: &str = "col_var";
const VARIANCE: &str = "variance";

/// Keeps the mean square of a matrix's gradient for each row and each column alone, as `torch.optim.Adafactor` does it, and
/// with its defaults.
///
/// A step is relative to the parameter's own root mean square. The learning rate is the most that this may be, and
/// PyTorch's default is 0.01.
#[derive(Debug)]
pub struct Adafactor {
    slots: Slots,
    rule: Factored,
}

#[derive(Debug)]
struct Factored {
    beta2_decay: f64,
    least_root: Option<f64>,
    least_scale: f64,
    clipping: f64,
}

impl Adafactor {
    /// An optimizer for the parameters of `module`, which must be real.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        let rule =
            Factored { beta2_decay: -0.8, least_root: None, least_scale: 1e-3, clipping: 1.0 };
        Self { slots: Slots::new("Adafactor", module, lr, 0.0).for_real_values(), rule }
    }

    /// Sets the power of the count that is a new square's share of the means: −0.8 by default.
    #[must_use]
    #[track_caller]
    pub fn beta2_decay(mut self, decay: f64) -> Self {
        self.rule.beta2_decay = -non_negative("-beta2_decay", -decay);
        self
    }

    /// Sets the least root that a gradient is divided by, and the least that a parameter's size counts as. By default they
    /// are the epsilon of f32, or of f64 for such a parameter, and 1e-3.
    #[must_use]
    #[track_caller]
    pub fn eps(mut self, first: f64, second: f64) -> Self {
        (self.rule.least_root, self.rule.least_scale) =
            (Some(non_negative("eps", first)), non_negative("eps", second));
        self
    }

    /// Sets the root mean square that an update is clipped to, before the rate applies: 1 by default.
    #[must_use]
    #[track_caller]
    pub fn d(mut self, threshold: f64) -> Self {
        check_value!(threshold >= 1.0, "d must be at least 1, but is {threshold}");
        self.rule.clipping = threshold;
        self
    }
}

first_order!(Adafactor, "Shrinks each value by `lr · weight_decay` of itself a step.");

impl Rule for Factored {
    fn state_names(&self) -> Vec<&'static str> {
        vec![BY_ROW, BY_COLUMN, VARIANCE, COUNT]
    }

    fn state_shape(&self, name: &str, shape: &[usize]) -> Option<Dims> {
        match (name, shape) {
            (COUNT, _) => Some(Dims::new()),
            (VARIANCE, [] | [_]) => Some(shape.into()),
            (BY_ROW, [batch @ .., rows, _]) => Some([batch, &[*rows, 1]].concat().into()),
            (BY_COLUMN, [batch @ .., _, columns]) => Some([batch, &[1, *columns]].concat().into()),
            _ => None,
        }
    }

    fn updater(&mut self) -> impl FnMut(Update) -> (Array, State) {
        let mut numbers = SharedNumbers::new();
        move |update @ Update { lr, weight_decay, .. }| {
            let (count, share, most_rate) = numbers.of(&update, [(COUNT, 0.0)], |[taken]| {
                let count = &taken + 1;
                (update.unless_skipped(&count, &taken), count.pow(self.beta2_decay), count.rsqrt())
            });
            let [value, gradient] =
                [update.value, update.gradient].map(|array| Tensor::from(array.clone()));
            let (rank, least_root) =
                (value.ndim(), self.least_root.unwrap_or(value.dtype().finfo().eps));
            let mut state: State = smallvec![(COUNT, count.clone())];
            let mut blended = |name, axes: &[usize]| {
                let old = Tensor::from(update.state(name));
                let new = &old * (1 - share)
                    + gradient.moment(Moment::mean_square(gradient.terms(axes)), axes) * share;
                state.push((name, update.unless_skipped(&new, &old)));
                new
            };
            let variance = match rank {
                ..2 => blended(VARIANCE, &[]),
                _ => {
                    let by_row = blended(BY_ROW, &[rank - 1]);
                    &by_row / by_row.mean_keepdim(-2).clamp_min(least_root)
                        * blended(BY_COLUMN, &[rank - 2])
                }
            };
            let direction = &gradient * variance.clamp_min(least_root * least_root).rsqrt();
            let size = |x: &Tensor| {
                x.moment(Moment::root_mean_square(x.numel()), &Vec::from_iter(0..rank))
            };
            let rate = size(&value).clamp_min(self.least_scale) * most_rate.clamp_max(lr)
                / (size(&direction) / self.clipping).clamp_min(1);
            (
                update.unless_skipped(
                    &(&value * (1.0 - lr * weight_decay) - direction * rate),
                    &value,
                ),
                state,
            )
        }
    }
}
