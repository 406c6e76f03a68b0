//! Running one computation on a GPU and on the CPU, and comparing the results.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tapegrad::Result;
use tapegrad::prelude::*;

/// It must give the same tensors on any device.
type Computation = fn(&Inputs) -> Vec<Tensor>;

pub struct Check {
    /// The family of kernels, then a colon and what is checked of it.
    pub name: &'static str,
    pub tolerance: Tolerance,
    /// Whether it would only repeat another check on an adapter without them.
    pub needs_tensor_cores: bool,
    compute: Computation,
}

/// Integers, bools, infinities and NaN must always match exactly.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// Relative to the largest finite value of the same tensor.
    OfLargest(f64),
    /// Relative to each value itself.
    OfEach(f64),
}

impl Tolerance {
    pub const EXACT: Self = Self::OfEach(0.0);

    pub fn bound(self) -> f64 {
        let (Self::OfLargest(bound) | Self::OfEach(bound)) = self;
        bound
    }
}

#[derive(Serialize, Deserialize)]
pub struct Comparison {
    /// It is [`f64::MAX`] for a mismatch that has no size.
    pub worst_error: f64,
    /// What is wrong, if anything.
    pub fault: Option<String>,
    pub shaders: BTreeSet<String>,
}

impl Check {
    pub const fn new(name: &'static str, tolerance: Tolerance, compute: Computation) -> Self {
        Self { name, tolerance, needs_tensor_cores: false, compute }
    }

    pub const fn for_tensor_cores(self) -> Self {
        Self { needs_tensor_cores: true, ..self }
    }

    /// `to_cpu` moves a result there, which the tests in a browser do in their own way.
    pub fn run(
        &self,
        gpu: &Device,
        is_software: bool,
        to_cpu: fn(&Tensor) -> Tensor,
    ) -> Result<Comparison> {
        let results_on = |device: &Device| -> Result<Vec<Values>> {
            let rng = Generator::new(0, &Device::cpu());
            let results = (self.compute)(&Inputs { device: device.clone(), is_software, rng });
            // In one plan, whose shaders compile side by side.
            device.flush();
            results.iter().map(|result| Values::read(&to_cpu(result))).collect()
        };
        let (expected, actual) = (results_on(&Device::cpu())?, results_on(gpu)?);
        // The self-tests are over by now, so the profile has only the shaders that give results.
        let (again, profile) = gpu.profile(|| results_on(gpu));
        let (worst_error, place) = worst(&actual, &expected, self.tolerance);
        let (change, changed) = worst(&again?, &actual, Tolerance::EXACT);
        let fault = if worst_error > self.tolerance.bound() {
            Some(place)
        } else {
            (change > 0.0).then(|| format!("on a second run, {changed}"))
        };
        // The table names a dispatch as `kernel (shader)`, and ends with a total.
        let table = profile.to_string();
        let rows = table.lines().rev().skip(1);
        let shaders =
            rows.filter_map(|row| Some(row.strip_suffix(')')?.rsplit_once('(')?.1.into()));
        Ok(Comparison { worst_error, fault, shaders: shaders.collect() })
    }
}

/// Makes the same values for each device, without running a kernel there.
pub struct Inputs {
    pub device: Device,
    /// Whether the GPU of this comparison is a software one.
    pub is_software: bool,
    rng: Generator,
}

impl Inputs {
    pub fn randn(&self, shape: impl AsRef<[usize]>) -> Tensor {
        Tensor::randn(shape, &self.rng).to_device(&self.device)
    }

    pub fn randint(&self, low: i64, high: i64, shape: impl AsRef<[usize]>) -> Tensor {
        Tensor::randint(low, high, shape, &self.rng).to_device(&self.device)
    }

    /// The result of `op` on normal values of these shapes, and their gradients.
    pub fn with_gradients<const N: usize>(
        &self,
        shapes: [&[usize]; N],
        op: impl FnOnce(&[Tensor; N]) -> Tensor,
    ) -> Vec<Tensor> {
        let operands = shapes.map(|shape| self.randn(shape).requires_grad());
        let result = op(&operands);
        let weighted = result.to_dtype(DType::F32) * self.randn(result.shape());
        let gradients = weighted.sum(..).backward();
        [result].into_iter().chain(operands.iter().map(|own| gradients[own].clone())).collect()
    }
}

enum Values {
    Floats(Vec<f64>),
    Integers(Vec<i64>),
}

impl Values {
    fn read(tensor: &Tensor) -> Result<Self> {
        Ok(match tensor.dtype().is_float() {
            true => Self::Floats(tensor.to_dtype(DType::F64).to_vec()?),
            false => Self::Integers(tensor.to_dtype(DType::I64).to_vec()?),
        })
    }

    fn describe(&self, index: usize) -> String {
        match self {
            Self::Floats(values) => format!("{:e}", values[index] as f32),
            Self::Integers(values) => values[index].to_string(),
        }
    }

    /// The error of each value, or `None` if the two differ in kind or in length.
    fn errors(&self, expected: &Self, tolerance: Tolerance) -> Option<Vec<f64>> {
        match (self, expected) {
            (Self::Integers(actual), Self::Integers(expected))
                if actual.len() == expected.len() =>
            {
                let error = |(a, b)| if a == b { 0.0 } else { f64::MAX };
                Some(actual.iter().zip(expected).map(error).collect())
            }
            (Self::Floats(actual), Self::Floats(expected)) if actual.len() == expected.len() => {
                let finite = expected.iter().filter(|value| value.is_finite());
                let largest = finite.fold(0.0, |most, value| value.abs().max(most));
                let error = |(&actual, &expected): (&f64, &f64)| match tolerance {
                    Tolerance::OfLargest(_) => relative_error(actual, expected, largest),
                    Tolerance::OfEach(_) => relative_error(actual, expected, expected.abs()),
                };
                Some(actual.iter().zip(expected).map(error).collect())
            }
            _ => None,
        }
    }
}

fn relative_error(actual: f64, expected: f64, scale: f64) -> f64 {
    let distance = (actual - expected).abs();
    // A GPU may flush denormals to zero.
    if actual == expected
        || actual.is_nan() && expected.is_nan()
        || distance < f32::MIN_POSITIVE.into()
    {
        return 0.0;
    }
    // This also turns NaN into the greatest error.
    (distance / scale).min(f64::MAX)
}

/// The worst error, and where it is.
fn worst(actual: &[Values], expected: &[Values], tolerance: Tolerance) -> (f64, String) {
    assert!(!expected.is_empty() && actual.len() == expected.len(), "results are missing");
    let of_each = actual.iter().zip(expected).enumerate().map(|(result, (actual, expected))| {
        let errors = actual.errors(expected, tolerance).unwrap_or_default();
        match errors.into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((index, error)) => {
                let [actual, expected] = [actual, expected].map(|own| own.describe(index));
                (error, format!("element {index} of result {result} is {actual}, not {expected}"))
            }
            None => (f64::MAX, format!("result {result} has the wrong size or dtype")),
        }
    });
    of_each.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a result")
}
