//! Initial value problems, by Dormand and Prince's Runge–Kutta pair of orders 5 and 4.

use super::{detached, expect_precise, failure, leaves_of, read_largest, root_mean_square};
use crate::autograd::Tree;
use crate::module::{check_match, with_leaves};
use crate::ops::autocast::without_rounding;
use crate::tensor::Site;
use crate::{DType, Result, Tensor, no_grad};

/// For each stage after the first, its share of the step and the weights of the earlier ones. The last is the result,
/// and also the first stage of the next step.
const STAGES: [(f64, &[f64]); 6] = [
    (1.0 / 5.0, &[1.0 / 5.0]),
    (3.0 / 10.0, &[3.0 / 40.0, 9.0 / 40.0]),
    (4.0 / 5.0, &[44.0 / 45.0, -56.0 / 15.0, 32.0 / 9.0]),
    (8.0 / 9.0, &[19372.0 / 6561.0, -25360.0 / 2187.0, 64448.0 / 6561.0, -212.0 / 729.0]),
    (1.0, &[9017.0 / 3168.0, -355.0 / 33.0, 46732.0 / 5247.0, 49.0 / 176.0, -5103.0 / 18656.0]),
    (1.0, &[35.0 / 384.0, 0.0, 500.0 / 1113.0, 125.0 / 192.0, -2187.0 / 6784.0, 11.0 / 84.0]),
];
/// The result's weights, less those of the fourth order.
const ERROR: [f64; 7] = [
    71.0 / 57600.0,
    0.0,
    -71.0 / 16695.0,
    71.0 / 1920.0,
    -17253.0 / 339200.0,
    22.0 / 525.0,
    -1.0 / 40.0,
];
/// A step aims for this share of the size that its error would just allow, and changes by a factor in this range.
const SAFETY: f64 = 0.9;
const CHANGE: [f64; 2] = [0.2, 10.0];
/// Under this share of the allowed error, the state moves too little to guide the steps. They then grow only as far as its
/// neighbours allow, but need not be more than so many between two times.
const QUIET: f64 = 0.01;
const MOST_QUIET_STEPS: f64 = 1000.0;

/// How [`odeint`] chooses its steps. One is accepted if, for each tensor of the state, the root mean square of
/// `error / (atol + rtol · |y|)` is at most 1.
#[derive(Clone, Copy, Debug)]
pub struct OdeOptions {
    rtol: Option<f64>,
    atol: Option<f64>,
    max_step_size: f64,
    max_steps: usize,
}

impl Default for OdeOptions {
    fn default() -> Self {
        Self { rtol: None, atol: None, max_step_size: f64::INFINITY, max_steps: 10_000 }
    }
}

impl OdeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the relative tolerance: by default 1e-5 for f32 and 1e-7 for f64.
    #[must_use]
    #[track_caller]
    pub fn rtol(self, rtol: f64) -> Self {
        check_value!(
            rtol >= 0.0 && rtol.is_finite(),
            "rtol must be finite and not negative, but is {rtol}"
        );
        Self { rtol: Some(rtol), ..self }
    }

    /// Sets the absolute tolerance: by default 1e-7 for f32 and 1e-9 for f64.
    #[must_use]
    #[track_caller]
    pub fn atol(self, atol: f64) -> Self {
        check_value!(
            atol > 0.0 && atol.is_finite(),
            "atol must be finite and positive, but is {atol}"
        );
        Self { atol: Some(atol), ..self }
    }

    /// Sets the longest step, which by default has no limit.
    #[must_use]
    #[track_caller]
    pub fn max_step_size(self, max_step_size: f64) -> Self {
        check_value!(max_step_size > 0.0, "max_step_size must be positive, but is {max_step_size}");
        Self { max_step_size, ..self }
    }

    /// Sets the number of steps between two times after which the result is a fault: 10,000 by default.
    #[must_use]
    pub fn max_steps(self, max_steps: usize) -> Self {
        Self { max_steps, ..self }
    }

    /// The relative and the absolute one.
    pub(super) fn tolerances(&self, dtype: DType) -> (f64, f64) {
        let (rtol, atol) = if dtype.to_real() == DType::F64 { (1e-7, 1e-9) } else { (1e-5, 1e-7) };
        (self.rtol.unwrap_or(rtol), self.atol.unwrap_or(atol))
    }
}

/// Solves dy/dt = `dynamics(t, y)` from `y0` at the first of `times`, which rise or fall. Each tensor of the result has
/// the state at all of them, along a new first axis.
///
/// Its steps are ordinary ops, so `dynamics` may capture anything, and every transform works. A backward pass needs
/// memory for each step; [`odeint_adjoint`](super::odeint_adjoint) does not. The derivatives are those of
/// the steps, which are chosen for the state. If a parameter that is 0 would drive fast changes, set
/// [`OdeOptions::max_step_size`].
///
/// ```
/// use tapegrad::prelude::*;
/// use tapegrad::solvers::{OdeOptions, odeint};
///
/// let one = Tensor::ones([], &Device::auto()?);
/// let rate = one.requires_grad();
/// let y = odeint(|_t, y| -&rate * y, &one, &[0.0, 2.0], &OdeOptions::new());
/// let by_rate = y.select(0, 1).backward()[&rate].item::<f32>()?;
/// assert!((by_rate + 2.0 * (-2.0f32).exp()).abs() < 1e-4);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn odeint<Y: Tree>(
    dynamics: impl Fn(f64, &Y) -> Y,
    y0: &Y,
    times: &[f64],
    options: &OdeOptions,
) -> Y {
    let site = Site::new("odeint");
    let start = checked_start(site, y0, times);
    let _precision = without_rounding();
    expect_rates(site, &dynamics(times[0], y0), y0);
    let on_leaves = |t: f64, y: &[Tensor]| dynamics(t, &with_leaves(y0, y.to_vec())).leaves();
    with_leaves(y0, Stepper::new(site, &on_leaves, options).trajectory(start, times))
}

/// The tensors of `y0`.
#[track_caller]
pub(super) fn checked_start(site: Site, y0: &impl Tree, times: &[f64]) -> Vec<Tensor> {
    let is_ordered = times.is_sorted_by(|a, b| a < b) || times.is_sorted_by(|a, b| a > b);
    let are_valid = !times.is_empty() && is_ordered && times.iter().all(|t| t.is_finite());
    check_value!(
        are_valid,
        "{}: needs one or more finite times, which all rise or all fall",
        site.op
    );
    let leaves = leaves_of(site.op, y0);
    for leaf in &leaves {
        expect_precise(site, leaf);
    }
    leaves
}

#[track_caller]
pub(super) fn expect_rates<Y: Tree>(site: Site, rates: &Y, y: &Y) {
    check_match(rates, y, |_| true, format_args!("{site}: the dynamics do not match the state"));
}

type State = Vec<Tensor>;

pub(super) struct Stepper<'a> {
    site: Site,
    dynamics: &'a dyn Fn(f64, &[Tensor]) -> State,
    options: &'a OdeOptions,
    /// The length of the next step, once there has been one.
    step: Option<f64>,
}

impl<'a> Stepper<'a> {
    pub fn new(
        site: Site,
        dynamics: &'a dyn Fn(f64, &[Tensor]) -> State,
        options: &'a OdeOptions,
    ) -> Self {
        Self { site, dynamics, options, step: None }
    }

    /// Each tensor of the state at all the times, or else a fault in its place.
    pub fn trajectory(mut self, start: State, times: &[f64]) -> State {
        let (mut states, mut rates) = (vec![start], None);
        for span in times.array_windows() {
            match self.advance(states[states.len() - 1].clone(), &mut rates, *span, |_| {}) {
                Ok(state) => states.push(state),
                Err(fault) => {
                    // With the rates, so that what the dynamics capture gets the fault as its gradient.
                    let rates = (self.dynamics)(times[0], &states[0]);
                    let spoiled = states[0]
                        .iter()
                        .zip(rates)
                        .map(|(y, rate)| (y + rate).spoiled_by(fault.clone()));
                    states = vec![spoiled.collect(); times.len()];
                    break;
                }
            }
        }
        let _site = self.site.enter();
        let over_time = |leaf: usize| {
            Tensor::stack(&Vec::from_iter(states.iter().map(|state| &state[leaf])), 0)
        };
        (0..states[0].len()).map(over_time).collect()
    }

    /// The state at `end`, on which the last step lands. `known_rates` are those of `y`, and become the result's.
    /// `on_step` sees the state after each accepted step.
    pub fn advance(
        &mut self,
        mut y: State,
        known_rates: &mut Option<State>,
        [mut t, end]: [f64; 2],
        mut on_step: impl FnMut(&[Tensor]),
    ) -> Result<State> {
        let mut rates = known_rates.take().unwrap_or_else(|| (self.dynamics)(t, &y));
        let (span, shortest) = ((end - t).abs(), 4.0 * f64::EPSILON * t.abs().max(end.abs()));
        let first = || Ok(self.first_step(&y, &rates, span)?.max(100.0 * shortest));
        let mut step = self.step.map_or_else(first, Result::Ok)?;
        for _ in 0..self.options.max_steps {
            step = step.min(self.options.max_step_size);
            let next = if step >= (end - t).abs() { end } else { t + step.copysign(end - t) };
            let taken = (next - t).abs();
            if taken <= shortest && next != end {
                let reason = format!(
                    "the step has vanished at t = {t}; the solution may blow up there, or not be finite"
                );
                return Err(failure(self.site, reason));
            }
            let (trial, its_rates, error) = self.attempt(&y, &rates, [t, next])?;
            let change = if error.is_nan() { 0.0 } else { SAFETY * error.powf(-0.2) };
            let mut proposed = taken * change.clamp(CHANGE[0], CHANGE[1]);
            if error < QUIET {
                let longest = self.step_for_neighbours(next, &trial, &its_rates)?;
                proposed = proposed.min(longest.max(taken).max(span / MOST_QUIET_STEPS));
            }
            if error <= 1.0 {
                (t, y, rates) = (next, trial, its_rates);
                on_step(&y);
            }
            if t == end {
                // A step that was cut short to land says little of the next.
                (self.step, *known_rates) = (Some(step.max(proposed)), Some(rates));
                return Ok(y);
            }
            step = proposed;
        }
        let steps = self.options.max_steps;
        let reason = format!(
            "{steps} steps reach only t = {t}; the equation may be stiff. Raise max_steps or the tolerances"
        );
        Err(failure(self.site, reason))
    }

    /// The longest step that would also follow the states next to `y`, as a derivative must. A state at rest has no
    /// error at any step, and so cannot say. The Jacobian's largest eigenvalue is estimated by two finite differences.
    fn step_for_neighbours(&self, t: f64, y: &[Tensor], rates: &[Tensor]) -> Result<f64> {
        /// On exp(z), a step's error estimate is this times z⁵.
        const ERROR_CONSTANT: f64 = 8e-4;
        let Some(dtype) = y.first().map(Tensor::dtype) else { return Ok(f64::INFINITY) };
        let (rtol, atol) = self.options.tolerances(dtype);
        let size = |state: &[Tensor]| {
            let sizes = state
                .iter()
                .map(|leaf| leaf.norm(2.0, ..).to_dtype(dtype.to_real()).to_device(y[0].device()));
            Tensor::stack(&Vec::from_iter(sizes), 0).norm(2.0, 0)
        };
        let [y, rates] = [y, rates].map(detached);
        let scattered = |leaf: &Tensor| {
            let positions = Tensor::positions(self.site.op, leaf.numel(), leaf.device());
            (positions.to_dtype(leaf.dtype().to_real()).square() + 1).sin().with_shape(leaf.shape())
        };
        let distance = (size(&y) + atol / rtol.max(atol)) * dtype.epsilon_and_largest().0.cbrt();
        let (mut direction, mut growth) = (y.map_leaves(scattered), distance.ones_like());
        for _ in 0..2 {
            let scale = &distance / size(&direction).as_unit();
            let moved = y
                .iter()
                .zip(&direction)
                .map(|(y, along)| (y + along * scale.to_device(y.device())).to_dtype(y.dtype()));
            let changed = no_grad(|| (self.dynamics)(t, &Vec::from_iter(moved)));
            direction = changed.iter().zip(&rates).map(|(changed, rate)| changed - rate).collect();
            growth *= (size(&direction) / &distance).sqrt();
        }
        let step = (rtol.max(atol) / ERROR_CONSTANT).powf(0.2) / read_largest(self.site, &growth)?;
        // The dynamics need not be defined next to the state.
        Ok(if step.is_nan() { f64::INFINITY } else { step })
    }

    /// One step: the new state, its rates, and the error over what is allowed.
    fn attempt(
        &self,
        y: &[Tensor],
        rates: &[Tensor],
        [t, next]: [f64; 2],
    ) -> Result<(State, State, f64)> {
        let (step, mut stages, mut trial) = (next - t, vec![rates.to_vec()], State::new());
        let change = |stages: &[State], weights: &[f64], leaf: usize| {
            let _site = self.site.enter();
            let terms = stages.iter().zip(weights).filter(|(_, weight)| **weight != 0.0);
            terms
                .map(|(rates, weight)| &rates[leaf] * (weight * step))
                .reduce(|a, b| a + b)
                .expect("some weight is not 0")
        };
        for (share, weights) in STAGES {
            trial = (0..y.len()).map(|leaf| &y[leaf] + change(&stages, weights, leaf)).collect();
            stages
                .push((self.dynamics)(if share == 1.0 { next } else { t + share * step }, &trial));
        }
        let errors = Vec::from_iter((0..y.len()).map(|leaf| change(&stages, &ERROR, leaf)));
        let error = self.in_tolerances(&errors, [y, &trial])?;
        Ok((trial, stages.swap_remove(STAGES.len()), error))
    }

    /// Hairer's guess: a step that changes the state by a hundredth. Too short a one soon grows.
    fn first_step(&self, y: &[Tensor], rates: &[Tensor], span: f64) -> Result<f64> {
        let (size, speed) = (self.in_tolerances(y, [y; 2])?, self.in_tolerances(rates, [y; 2])?);
        // A state within its tolerance of zero, or at rest, gives no scale of time.
        let guess = if size > 1.0 && speed > 0.0 { 0.01 * size / speed } else { f64::INFINITY };
        Ok(guess.clamp(1e-12 * span, span / MOST_QUIET_STEPS))
    }

    /// The size of `values`, in units of the tolerance between two states. It waits for the device.
    fn in_tolerances(&self, values: &[Tensor], [before, after]: [&[Tensor]; 2]) -> Result<f64> {
        let _site = self.site.enter();
        let size = |leaf: usize| {
            let (rtol, atol) = self.options.tolerances(values[leaf].dtype());
            let [value, before, after] =
                [values, before, after].map(|state| state[leaf].detach().abs());
            let ratios =
                after.isfinite().where_(value / (before.maximum(&after) * rtol + atol), f64::NAN);
            let sizes = root_mean_square(&ratios);
            Tensor::from(sizes.whole_batch().clone()).flatten(0, -1).to_device(values[0].device())
        };
        let sizes = Vec::from_iter((0..values.len()).map(size));
        if sizes.is_empty() { Ok(0.0) } else { read_largest(self.site, &Tensor::cat(&sizes, 0)) }
    }
}
