//! Checking gradients against central differences.

use crate::autograd::{BackwardOptions, Gradients, Recording, Tensor, suspend_derivatives};
use crate::ir::Precision;
use crate::module::{Module, Weights};
use crate::ops::Generator;
use crate::tensor::Device;
use crate::{Error, Result};

/// A tensor with more elements is probed in this many groups, each moved at once with random signs.
const MAX_PROBES: usize = 256;
/// The step of a difference in f64, relative to the size of the values.
const STEP: f64 = 1e-6;
/// Rounding errors that a result may have gathered, in units of its dtype's epsilon.
const ROUNDING: f64 = 64.0;
/// The same for the result of an op that cannot run in f64, whose differences have little precision to spare.
const OPAQUE_ROUNDING: f64 = 4.0;
/// The tolerance for f16 and bf16, in the same units.
const HALF_ROUNDING: f64 = 8.0;

/// Checks the gradients of `function` at `inputs`, as computed on the inputs' device, against
/// central differences in f64.
///
/// `function` runs once and may return any shape: a random upstream gradient weighs its result. The
/// ops that it records on this thread are then replayed on the CPU in f64, so it may capture
/// tensors and models, and draw random numbers. Integers and bools are passed unchecked.
///
/// The tolerance is relative to each gradient's largest element: 1e-6 for f64, 1e-3 for f32, 8e-3
/// for f16, 6e-2 for bf16, and at least 1e-2 where an op ran in [`Precision::Fast`] or
/// [mixed precision](Precision::Mixed). Keep inputs away from kinks, such as ReLU's at 0.
///
/// A [WGSL kernel](crate::wgsl), or a [`CustomOp`](super::CustomOp) that reads values, runs again on
/// its own device and dtypes. The differences then take larger steps, and allow for its rounding.
#[track_caller]
pub fn gradcheck(function: impl FnOnce(&[Tensor]) -> Tensor, inputs: &[Tensor]) -> Result<()> {
    let (mut arguments, mut variables) = (Vec::new(), Vec::new());
    for (index, input) in inputs.iter().enumerate() {
        // A new tensor, so that the replay can tell it from a captured handle on the same values.
        let mut argument = Tensor::from(input.values("gradcheck").clone());
        if argument.dtype().is_inexact() {
            argument = argument.requires_grad();
            variables.push((format!("input {index}"), argument.clone()));
        }
        arguments.push(argument);
    }
    check(&variables, || function(&arguments))
}

/// [`gradcheck`] for every parameter of `module`, which `forward` uses.
#[track_caller]
pub fn gradcheck_module(
    module: &(impl Module + ?Sized),
    forward: impl FnOnce() -> Tensor,
) -> Result<()> {
    let weights = Weights::of(module);
    let parameters = weights.iter().map(|(name, value)| (name.to_owned(), value.clone()));
    check(&parameters.collect::<Vec<_>>(), forward)
}

#[track_caller]
fn check(variables: &[(String, Tensor)], function: impl FnOnce() -> Tensor) -> Result<()> {
    check_value!(!variables.is_empty(), "gradcheck: there is no float input or parameter to check");
    let _derivatives = suspend_derivatives(false);
    let (output, recording) = Recording::of(|| function().as_reals());
    let dtype = output.dtype();
    check_dtype!(dtype.is_float(), "gradcheck: the function must return floats, not {dtype}");

    let rng = Generator::new(0x6772_6164, &Device::cpu());
    let upstream = Tensor::randn(output.shape(), &rng);
    let seed = upstream.to_device(output.device()).to_dtype(dtype);
    let gradients = match output.is_tracked() {
        true => output.backward_with(&BackwardOptions::new().retain_graph(true).upstream(&seed)),
        false => Gradients::default(),
    };
    let upstream = upstream.to_doubles()?;
    for (name, variable) in variables {
        let [a, b] = [variable, &output].map(|tensor| tensor.dtype().epsilon_and_largest().0);
        let epsilon = a.max(b).max(recording.epsilon());
        let rounding = [Precision::Fast, Precision::Mixed, Precision::MixedBf16];
        let tolerance = match rounding.into_iter().any(|own| recording.uses(own)) {
            _ if epsilon == f64::EPSILON => 1e-6,
            true => (HALF_ROUNDING * epsilon).max(1e-2),
            false => (HALF_ROUNDING * epsilon).max(1e-3),
        };
        let point = variable.to_doubles()?;
        let signs = Tensor::randn([point.len()], &rng);
        let comparison = Comparison {
            recording: &recording,
            upstream: &upstream,
            variable,
            signs: signs.to_doubles()?.into_iter().map(f64::signum).collect(),
            gradient: gradients
                .get(variable)
                .map_or_else(|| Ok(vec![0.0; point.len()]), Tensor::to_doubles)?,
            point,
            tolerance,
            epsilon,
        };
        if let Some(reason) = comparison.mismatch()? {
            return Err(Error::Gradcheck { name: name.clone(), reason });
        }
    }
    Ok(())
}

/// One variable's gradient, and what is needed to estimate it by finite differences.
struct Comparison<'a> {
    recording: &'a Recording,
    upstream: &'a [f64],
    variable: &'a Tensor,
    point: Vec<f64>,
    signs: Vec<f64>,
    gradient: Vec<f64>,
    tolerance: f64,
    epsilon: f64,
}

/// A gradient beside its differences at one step size.
struct Differences {
    /// For each probe: what backward gives, and what differences give.
    pairs: Vec<(f64, f64)>,
    /// The largest difference quotient, and how much of any one may be rounding.
    signal: f64,
    noise: f64,
    /// The gradient that would change the output by its own size over the values' scale.
    natural_size: f64,
}

impl Comparison<'_> {
    fn mismatch(&self) -> Result<Option<String>> {
        let finite = || self.point.iter().filter(|x| x.is_finite());
        let size = finite().map(|x| x.abs()).sum::<f64>() / finite().count() as f64;
        // The values' size need not be the function's own scale: think of exp near 0, or of
        // softmax near 1e4. A wrong gradient agrees at neither.
        let (mut mismatch, mut unresolved) = (None, Vec::new());
        for scale in [size, 1.0].into_iter().filter(|&scale| scale > 0.0) {
            let differences = self.differences(scale)?;
            if differences.signal * self.tolerance.sqrt() <= differences.noise {
                unresolved.push(differences);
                continue;
            }
            let allowed = self.tolerance * differences.signal + differences.noise;
            match self.worst(&differences, allowed) {
                None => return Ok(None),
                found => mismatch = mismatch.or(found),
            }
        }
        // Where no step shows more than rounding, the gradient must vanish. It may still hold what
        // terms of the natural size left when they cancelled.
        let vanishes = |differences: &Differences| {
            let cancelled = ROUNDING * self.epsilon * differences.natural_size;
            self.worst(differences, differences.noise + cancelled)
        };
        Ok(mismatch.or_else(|| unresolved.iter().find_map(vanishes)))
    }

    fn differences(&self, scale: f64) -> Result<Differences> {
        let rounding = self.recording.epsilon();
        let (step, roundings) = match rounding == f64::EPSILON {
            true => (STEP, ROUNDING),
            // The cube root balances rounding against truncation.
            false => (rounding.cbrt(), OPAQUE_ROUNDING),
        };
        let probes = self.point.len().min(MAX_PROBES);
        let (mut pairs, mut output_size) = (Vec::new(), 0.0f64);
        for probe in 0..probes {
            let members = || (probe..self.point.len()).step_by(probes);
            let sign =
                |index: usize| if probes == self.point.len() { 1.0 } else { self.signs[index] };
            let [above, below] = [step * scale, -step * scale].map(|step| {
                let mut moved = self.point.clone();
                members().for_each(|index| moved[index] += step * sign(index));
                let moved = Tensor::from_slice(&moved, [moved.len()], &Device::cpu())
                    .restored_from_reals(self.variable.dtype(), self.variable.shape());
                self.recording.replay_in_f64(self.variable, moved).to_vec::<f64>()
            });
            let (mut change, mut squares) = (0.0, 0.0);
            for ((above, below), weight) in above?.into_iter().zip(below?).zip(self.upstream) {
                // An output that did not move may be infinite, like a mask.
                if above != below {
                    change += weight * (above - below);
                }
                squares += if above.is_finite() { (weight * above).powi(2) } else { 0.0 };
            }
            output_size = output_size.max(squares.sqrt());
            let analytic: f64 = members().map(|index| self.gradient[index] * sign(index)).sum();
            pairs.push((analytic, change / (2.0 * step * scale)));
        }
        let signal = pairs.iter().fold(0.0f64, |signal, (_, numeric)| signal.max(numeric.abs()));
        let natural_size = output_size / scale;
        let noise = roundings * rounding * natural_size / step;
        Ok(Differences { pairs, signal, noise, natural_size })
    }

    /// Describes the worst probe, if it is off by more than `allowed`.
    fn worst(&self, Differences { pairs, .. }: &Differences, allowed: f64) -> Option<String> {
        let error = |probe: usize| (pairs[probe].0 - pairs[probe].1).abs();
        let probe = (0..pairs.len()).max_by(|&a, &b| error(a).total_cmp(&error(b)))?;
        if error(probe) <= allowed && error(probe).is_finite() {
            return None;
        }
        let place = if pairs.len() == self.point.len() {
            format!("element {probe}")
        } else {
            format!("a signed sum of every {MAX_PROBES}th element from {probe}")
        };
        let ((analytic, numeric), shape) = (pairs[probe], self.variable.shape());
        Some(format!(
            "at {place} of shape {shape:?}, backward gives {analytic:.6e} but differences give \
             {numeric:.6e} (allowed: {allowed:.1e})"
        ))
    }
}
