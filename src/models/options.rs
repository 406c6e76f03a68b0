//! How a published model is loaded.

use super::config;
use crate::io::Archive;
use crate::{DType, Device};

/// The options of [`CausalLm::from_pretrained_with`](super::CausalLm::from_pretrained_with), and of the
/// other models'.
///
/// ```no_run
/// use tapegrad::{models, prelude::*};
///
/// let (rng, options) = (Generator::new(0, &Device::auto()?), models::PretrainedOptions::new().published_dtype());
/// let model = models::CausalLm::from_pretrained_with("SmolLM2-135M", &options, &rng)?;
/// assert_eq!(model.parameters()[0].value().dtype(), DType::BF16);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PretrainedOptions {
    /// `None` for the published one.
    dtype: Option<DType>,
    pub(super) new_classes: Option<usize>,
    pub(super) is_untied: bool,
}

impl Default for PretrainedOptions {
    fn default() -> Self {
        Self { dtype: Some(DType::F32), new_classes: None, is_untied: false }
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
        Self { dtype: Some(dtype), ..self }
    }

    /// Keeps the dtype in which the files hold most of the weights, or takes f32 if the device lacks that.
    pub fn published_dtype(self) -> Self {
        Self { dtype: None, ..self }
    }

    /// Gives a classifier a new head for this many classes, in place of any that the folder has.
    #[track_caller]
    pub fn new_head(self, classes: usize) -> Self {
        check_value!(
            (1..=config::MAX_SIZE).contains(&classes),
            "a new head cannot have {classes} classes"
        );
        Self { new_classes: Some(classes), ..self }
    }

    /// Gives a head that is tied to the embedding a copy of its own, as some of PEFT's adapters need.
    pub fn untied(self) -> Self {
        Self { is_untied: true, ..self }
    }

    #[track_caller]
    pub(super) fn dtype_for(&self, weights: &Archive, device: &Device) -> DType {
        let published = || weights.main_dtype().filter(|&own| device.supports(own));
        let dtype = self.dtype.or_else(published).unwrap_or(DType::F32);
        check_dtype!(
            device.supports(dtype),
            "PretrainedOptions: this device has no {dtype}; give a generator on the CPU"
        );
        dtype
    }
}
