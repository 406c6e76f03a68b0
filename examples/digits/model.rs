//! Choosing a network, and loading its weights.

use std::fmt;
use std::path::Path;

use tapegrad::prelude::*;

use crate::Result;
use crate::network::Classifier;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Architecture {
    /// Residual blocks of RMSNorm and SwiGLU
    Ffn,
    /// Two hidden layers with ReLU
    Mlp,
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ffn => "ffn",
            Self::Mlp => "mlp",
        })
    }
}

impl Classifier {
    pub fn load(architecture: Architecture, path: &Path, device: &Device) -> Result<Self> {
        let rng = Generator::new(0, device);
        let model = match architecture {
            Architecture::Ffn => Self::ffn(&rng),
            Architecture::Mlp => Self::mlp(&rng),
        };
        model.load_safetensors(path)?;
        match model.first_non_finite()? {
            Some(name) => Err(format!("{}: {name} holds NaN or infinity", path.display()).into()),
            None => Ok(model),
        }
    }
}
