//! Derivatives of an initial value problem by further ones, so that no step is kept.

use std::sync::Arc;

use super::ode::{OdeOptions, Stepper, checked_start, expect_rates};
use super::unit::Unit;
use super::{
    detached, expect_nothing_captured, failure, leaves_of, read_largest, root_mean_square,
};
use crate::autograd::{CustomOp, Tree, jvp, vjp};
use crate::module::{with_leaves, zeroed};
use crate::ops::autocast::without_rounding;
use crate::tensor::Site;
use crate::{Result, Tensor};

/// Solved backwards, a value may differ from what it was by this many tolerances, or by this share of how far it has
/// moved. Many steps at a loose tolerance raise the share.
const DRIFT_TOLERANCES: f64 = 10.0;
const DRIFT_SHARE: f64 = 0.01;

/// [`odeint`](super::odeint) for `dynamics(t, y, params)`, in memory that does not grow with the steps.
///
/// The backward pass solves the state and its adjoint from each of `times` to the one before. That is unstable
/// if the state forgets its start, as under strong damping. The gradient is then a fault, and more `times` mend it.
///
/// ```
/// use tapegrad::autograd::{Weights, with_weights};
/// use tapegrad::solvers::{OdeOptions, odeint_adjoint};
/// use tapegrad::{nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let (layer, y0) = (nn::Linear::new(2, 2, &rng), Tensor::randn([8, 2], &rng));
/// let inner = layer.clone();
/// let dynamics = move |_t, y: &Tensor, weights: &Weights| with_weights(weights, || inner.forward(y).tanh());
/// let y = odeint_adjoint(dynamics, &y0, &[0.0, 1.0], &Weights::of(&layer), &OdeOptions::new());
/// assert!(y.square().mean(..).backward().get(&layer.weight).is_some());
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn odeint_adjoint<Y: Tree, P: Tree>(
    dynamics: impl Fn(f64, &Y, &P) -> Y + Send + Sync + 'static,
    y0: &Y,
    times: &[f64],
    params: &P,
    options: &OdeOptions,
) -> Y {
    let site = Site::new("odeint_adjoint");
    let (inputs, _precision) =
        ((checked_start(site, y0, times), leaves_of(site.op, params)), without_rounding());
    let trial =
        dynamics(times[0], &y0.map_leaves(Tensor::detach), &params.map_leaves(Tensor::detach));
    expect_rates(site, &trial, y0);
    expect_nothing_captured(site, &trial.leaves());

    let like = (zeroed(y0), zeroed(params));
    let dynamics = Box::new(move |t: f64, y: &[Tensor], params: &[Tensor]| {
        dynamics(t, &with_leaves(&like.0, y.to_vec()), &with_leaves(&like.1, params.to_vec()))
            .leaves()
    });
    let problem = Arc::new(Problem { site, dynamics, times: times.into(), options: *options });
    let [forward, backward, tangent] = [(); 3].map(|()| problem.clone());
    let op = CustomOp::new(site.op, move |inputs| forward.solve(inputs))
        .backward(move |inputs: &Inputs, trajectory: &Vec<Tensor>, grads| {
            let spoiled =
                |fault: crate::Error| inputs.map_leaves(|input| input.spoiled_by(fault.clone()));
            backward.gradients(&inputs.1, trajectory, grads).unwrap_or_else(spoiled)
        })
        .jvp(move |inputs, _, tangents| tangent.tangents(inputs, tangents));
    with_leaves(y0, op.apply(&inputs))
}

/// The state and the parameters.
type Inputs = (Vec<Tensor>, Vec<Tensor>);
type Dynamics = dyn Fn(f64, &[Tensor], &[Tensor]) -> Vec<Tensor> + Send + Sync;

struct Problem {
    site: Site,
    dynamics: Box<Dynamics>,
    times: Vec<f64>,
    options: OdeOptions,
}

impl Problem {
    fn solve(&self, (y0, params): &Inputs) -> Vec<Tensor> {
        let dynamics = |t: f64, y: &[Tensor]| (self.dynamics)(t, y, params);
        Stepper::new(self.site, &dynamics, &self.options).trajectory(y0.clone(), &self.times)
    }

    /// Solves for the state and its tangent together.
    fn tangents(&self, (y0, params): &Inputs, directions: &Inputs) -> Vec<Tensor> {
        let (count, unit) = (y0.len(), Unit::of(&directions.leaves()));
        let (of_start, of_params) = directions.map_leaves(|direction| unit.remove(direction));
        let dynamics = |t: f64, both: &[Tensor]| {
            let [point, along] = [(&both[..count], params), (&both[count..], &of_params)]
                .map(|(y, params)| (y.to_vec(), params.clone()));
            let (rates, changes) =
                jvp(|(y, params): &Inputs| (self.dynamics)(t, y, params))(&point, &along);
            [rates, changes].concat()
        };
        let both = Stepper::new(self.site, &dynamics, &self.options)
            .trajectory([&y0[..], &of_start].concat(), &self.times);
        both[count..].iter().map(|tangent| unit.restore(tangent)).collect()
    }

    /// Solves backwards for the state, its adjoint and the parameters' gradients, in that order.
    fn gradients(
        &self,
        params: &[Tensor],
        trajectory: &[Tensor],
        grads: &[Tensor],
    ) -> Result<Inputs> {
        let (count, unit) = (trajectory.len(), Unit::of(grads));
        let at = |series: &[Tensor], time: usize| {
            Vec::from_iter(series.iter().map(|own| own.select(0, time)))
        };
        let dynamics = |t: f64, all: &[Tensor]| {
            let point = (all[..count].to_vec(), params.to_vec());
            let (rates, pullback) =
                vjp(|(y, params): &Inputs| (self.dynamics)(t, y, params))(&point);
            let (by_y, by_params) =
                pullback(&all[count..2 * count].iter().map(|adjoint| -adjoint).collect());
            let widened = by_params.iter().map(Tensor::widened);
            rates.into_iter().chain(by_y).chain(widened).collect()
        };
        let (mut stepper, grads) = (
            Stepper::new(self.site, &dynamics, &self.options),
            grads.to_vec().map_leaves(|grad| unit.remove(grad)),
        );
        let mut adjoint = at(&grads, self.times.len() - 1);
        let mut totals = Vec::from_iter(params.iter().map(|param| param.zeros_like().widened()));
        for later in (1..self.times.len()).rev() {
            let ([start, end], span) = (
                [later, later - 1].map(|time| at(trajectory, time)),
                [self.times[later], self.times[later - 1]],
            );
            let mut path = Path::starting_at(&start);
            let all = [&start[..], &adjoint, &totals].concat();
            let mut all = stepper.advance(all, &mut None, span, |all| path.extend(all))?;
            self.expect_retraced(&all[..count], &end, &path, span)?;
            totals = all.split_off(2 * count);
            adjoint = all[count..]
                .iter()
                .zip(at(&grads, later - 1))
                .map(|(own, direct)| own + direct)
                .collect();
        }
        let by_params = totals
            .iter()
            .zip(params)
            .map(|(total, param)| unit.restore(total).to_dtype(param.dtype()));
        Ok((adjoint.map_leaves(|own| unit.restore(own)), by_params.collect()))
    }

    /// That the state, solved backwards along `path`, has come to its `known` value.
    fn expect_retraced(
        &self,
        found: &[Tensor],
        known: &[Tensor],
        path: &Path,
        [from, to]: [f64; 2],
    ) -> Result<()> {
        // A value that passes through zero at both times is held to the size of the others.
        let or_typical = |x: Tensor| x.maximum(root_mean_square(&x));
        for (leaf, found) in found.iter().enumerate() {
            let (start, end) = (&path.start[leaf], known[leaf].detach());
            let (rtol, atol) = self.options.tolerances(found.dtype());
            let tolerance = or_typical(start.abs().maximum(end.abs())) * rtol + atol;
            let share = DRIFT_SHARE.max(rtol * (DRIFT_TOLERANCES + path.steps as f64));
            let allowed = (tolerance * DRIFT_TOLERANCES)
                .maximum(or_typical(path.farthest[leaf].clone()) * share);
            let drift = (found.detach() - end).abs();
            let worst = read_largest(self.site, &drift.le(allowed).where_(0, drift))?;
            if worst != 0.0 {
                let reason = format!(
                    "solved backwards from t = {from} to {to}, the state is off by {worst:.1e}; give more times between those, or use odeint"
                );
                return Err(failure(self.site, reason));
            }
        }
        Ok(())
    }
}

/// How far each value of a state has been from its start. The two ends do not show that, since an orbit returns.
struct Path {
    start: Vec<Tensor>,
    farthest: Vec<Tensor>,
    steps: usize,
}

impl Path {
    fn starting_at(start: &[Tensor]) -> Self {
        let start = detached(start);
        let farthest = start.iter().map(|leaf| leaf.abs().zeros_like()).collect();
        Self { start, farthest, steps: 0 }
    }

    fn extend(&mut self, state: &[Tensor]) {
        for ((farthest, start), now) in self.farthest.iter_mut().zip(&self.start).zip(state) {
            *farthest = farthest.maximum((now.detach() - start).abs());
        }
        self.steps += 1;
    }
}
