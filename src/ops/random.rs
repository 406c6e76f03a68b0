//! Random tensors.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::arguments::expect_countable;
use crate::ir::Distribution;
use crate::tensor::Array;
use crate::{Device, Tensor};

/// A source of random tensors on one device: a seed, and a position in that seed's stream.
///
/// A clone shares the position. Uniform values are the same on every device, and normal ones agree
/// to rounding. Inside `vmap`, all examples share one draw.
#[derive(Clone)]
pub struct Generator {
    seed: u64,
    position: Arc<AtomicU64>,
    device: Device,
}

impl Generator {
    /// The stream of `seed`, from its start.
    pub fn new(seed: u64, device: &Device) -> Self {
        Self::from_state([seed, 0], device)
    }

    /// A generator that goes on from a saved [`state`](Self::state).
    pub fn from_state([seed, position]: [u64; 2], device: &Device) -> Self {
        Self { seed, position: Arc::new(position.into()), device: device.clone() }
    }

    /// The seed and the position.
    pub fn state(&self) -> [u64; 2] {
        [self.seed, self.position.load(Ordering::Relaxed)]
    }

    /// Where its tensors are made.
    pub fn device(&self) -> &Device {
        &self.device
    }

    #[track_caller]
    fn draw(&self, op: &str, distribution: Distribution, shape: &[usize]) -> Tensor {
        expect_countable(op, shape);
        let quads = shape.iter().product::<usize>().div_ceil(4);
        let counter = self.position.fetch_add(quads as u64, Ordering::Relaxed);
        Array::random(distribution, self.seed, counter, shape, &self.device).into()
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator")
            .field("state", &self.state())
            .field("device", &self.device)
            .finish()
    }
}

impl Tensor {
    /// f32 values, uniform in [0, 1).
    #[track_caller]
    pub fn rand(shape: impl AsRef<[usize]>, rng: &Generator) -> Self {
        rng.draw("rand", Distribution::Uniform, shape.as_ref())
    }

    /// f32 values from the standard normal distribution.
    #[track_caller]
    pub fn randn(shape: impl AsRef<[usize]>, rng: &Generator) -> Self {
        rng.draw("randn", Distribution::Normal, shape.as_ref())
    }
}
