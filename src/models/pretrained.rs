//! How a published model is loaded.

use std::path::Path;

use crate::{DType, Device, Result, io};

/// The options of [`CausalLm::from_pretrained_with`](super::CausalLm::from_pretrained_with).
///
/// ```no_run
/// use tapegrad::{nn, prelude::*};
///
/// let (rng, options) = (Generator::new(0, &Device::auto()?), nn::PretrainedOptions::new().published_dtype());
/// let model = nn::CausalLm::from_pretrained_with("SmolLM2-135M", &options, &rng)?;
/// assert_eq!(model.parameters()[0].value().dtype(), DType::BF16);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PretrainedOptions {
    /// `None` for the published one.
    dtype: Option<DType>,
}

impl Default for PretrainedOptions {
    fn default() -> Self {
        Self { dtype: Some(DType::F32) }
    }
}

impl PretrainedOptions {
    /// The weights are converted to f32.
    pub fn new() -> Self {
        Self::default()
    }

    /// Converts the weights to this float dtype, as they are read.
    #[track_caller]
    pub fn dtype(self, dtype: DType) -> Self {
        check_dtype!(dtype.is_float(), "PretrainedOptions: weights are floats, not {dtype}");
        Self { dtype: Some(dtype) }
    }

    /// Keeps the dtype in which the files hold most of the weights, or takes f32 if the device lacks that.
    pub fn published_dtype(self) -> Self {
        Self { dtype: None }
    }

    #[track_caller]
    pub(super) fn dtype_for(&self, folder: &Path, device: &Device) -> Result<DType> {
        if let Some(dtype) = self.dtype {
            check_dtype!(
                device.supports(dtype),
                "PretrainedOptions: this device has no {dtype}; give a generator on the CPU"
            );
        }
        let published = || {
            Ok(io::main_dtype(folder)?.filter(|&own| device.supports(own)).unwrap_or(DType::F32))
        };
        self.dtype.map_or_else(published, Ok)
    }
}
