//! The values of flags that the examples which train share.

use clap::ValueEnum;
use serde::Serialize;
use tapegrad::Precision;

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Strict,
    F32,
    Fast,
    Mixed,
    MixedBf16,
}

impl From<Mode> for Precision {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Strict => Self::Strict,
            Mode::F32 => Self::F32,
            Mode::Fast => Self::Fast,
            Mode::Mixed => Self::Mixed,
            Mode::MixedBf16 => Self::MixedBf16,
        }
    }
}

pub fn non_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|x| (0.0..=1e30).contains(x))
        .ok_or("this must be a number from 0 to 1e30")
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x| (0.0..=1.0).contains(x)).ok_or("this must be a number from 0 to 1")
}
