//! Rotary position embeddings.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::ir::Kind;
use crate::module::expose;
use crate::{DType, Device, Module, Tensor};

/// Turns pairs of a head's values by angles that grow with the position (RoPE). It has no parameters.
///
/// A value is paired with the one half a head further on, as in `transformers`.
#[derive(Clone, Debug, Module)]
pub struct Rope {
    /// Radians a position: each pair's, negated for its first value. `[2, pairs]`, in f64.
    #[module(skip)]
    frequencies: Tensor,
    /// The same, as the latest input needed them.
    #[module(skip)]
    uploaded: Arc<Mutex<Tensor>>,
    is_interleaved: bool,
}

impl Rope {
    /// For heads of `head_size`, whose pair `i` turns by `base^(−2i / head_size)` a position. The usual
    /// base is 10,000.
    #[track_caller]
    pub fn new(head_size: usize, base: f64) -> Self {
        let is_even = head_size.is_multiple_of(2);
        check_value!(is_even, "Rope: a head of {head_size} does not divide into pairs");
        check_value!(base > 0.0, "Rope: the base must be positive, but is {base}");
        Self::from_frequencies(&Self::frequencies(head_size, base))
    }

    /// For heads with a pair for each of `frequencies`, in radians a position.
    #[track_caller]
    pub fn from_frequencies(frequencies: &[f64]) -> Self {
        check_value!(frequencies.iter().all(|x| x.is_finite()), "Rope: a frequency is not finite");
        let signed = Vec::from_iter(frequencies.iter().map(|x| -x).chain(frequencies.to_vec()));
        let frequencies = Tensor::from_slice(&signed, [2, frequencies.len()], &Device::cpu());
        Self { uploaded: Arc::new(frequencies.clone().into()), frequencies, is_interleaved: false }
    }

    pub(crate) fn frequencies(head_size: usize, base: f64) -> Vec<f64> {
        (0..head_size).step_by(2).map(|i| base.powf(-(i as f64) / head_size as f64)).collect()
    }

    /// Sets whether neighbouring values are paired instead, as in Meta's code and GPT-J.
    #[must_use]
    pub fn interleaved(self, is_interleaved: bool) -> Self {
        Self { is_interleaved, ..self }
    }

    /// Turns `[.., positions, head_size]`, whose first position is `first`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, first: usize) -> Tensor {
        x.expect_axes("Rope", 2);
        let positions = Tensor::positions("Rope", x.shape()[x.ndim() - 2], x.device()) + first;
        self.forward_at(x, &positions)
    }

    /// Turns `[.., head_size]` at `positions`, which broadcast to all its axes but the last.
    #[track_caller]
    pub fn forward_at(&self, x: &Tensor, positions: &Tensor) -> Tensor {
        x.expect_float("Rope");
        let head_size = self.frequencies.numel();
        let outer = x.shape().strip_suffix(&[head_size]).filter(|outer| {
            let mut sizes = positions.shape().iter().rev().zip(outer.iter().rev());
            positions.ndim() <= outer.len() && sizes.all(|(own, size)| own == size || *own == 1)
        });
        if outer.is_none() || positions.dtype().kind() == Kind::Bool {
            mistake!(
                Shape,
                "Rope: {x:?} is not heads of {head_size} at the positions {positions:?}"
            );
        }
        x.expect_same_device("Rope", positions);
        expose(self, "output", x.rotated(&self.tables(positions, x.dtype()), self.is_interleaved))
    }

    /// The cosines and the sines at `positions`, for all the values of `dtype` that share them.
    #[track_caller]
    pub(crate) fn tables(&self, positions: &Tensor, dtype: DType) -> [Tensor; 2] {
        let frequencies = self.frequencies_as(dtype.register(), positions.device());
        let frequencies = if self.is_interleaved { frequencies.t() } else { frequencies };
        let angles = positions.to_dtype(dtype.register()).unsqueeze(-1).unsqueeze(-1) * frequencies;
        [angles.cos(), angles.sin()]
    }

    /// From `[batch, positions, heads · size]` to `[batch, heads, positions, size]`, turned by `tables` for
    /// `[batch, positions, 1]`. The values keep their order in memory, as attention's gradients do.
    #[track_caller]
    pub(crate) fn turn_heads(&self, x: &Tensor, heads: usize, tables: &[Tensor; 2]) -> Tensor {
        let split = x.with_shape(&[x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads]);
        expose(self, "output", split.rotated(tables, self.is_interleaved).transpose(1, 2))
    }

    fn frequencies_as(&self, dtype: DType, device: &Device) -> Tensor {
        let mut uploaded = self.uploaded.lock();
        let is_sound = uploaded.values("Rope").known_fault().is_ok();
        if (uploaded.dtype(), uploaded.device(), is_sound) != (dtype, device, true) {
            *uploaded = self.frequencies.values("Rope").cast(dtype).to_device(device).into();
        }
        uploaded.clone()
    }
}
