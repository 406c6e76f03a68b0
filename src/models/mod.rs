//! Published architectures, in the form that Hugging Face stores them.

mod causal_lm;
mod config;
mod gpt2;
mod llama;
mod past;
mod pretrained;

pub use self::causal_lm::CausalLm;
pub use self::pretrained::PretrainedOptions;
use crate::{Device, Param, Tensor};

/// A placeholder until weights are loaded or drawn. It takes no memory.
fn zeros(shape: impl AsRef<[usize]>, device: &Device) -> Param {
    Param::new(Tensor::zeros(shape, device))
}
