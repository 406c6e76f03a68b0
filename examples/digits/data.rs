//! The handwritten digits of E. Alpaydin and C. Kaynak (UCI Machine Learning Repository).

use std::collections::BTreeMap;
use std::path::Path;

use tapegrad::io;
use tapegrad::prelude::*;

use crate::Result;

pub const PIXELS: usize = 64;
pub const CLASSES: usize = 10;
const BRIGHTEST: f32 = 16.0;

/// Images, each with its label.
pub struct Digits(Vec<([u8; PIXELS], u8)>);

impl Digits {
    pub fn load(path: &Path) -> Result<Self> {
        let tensors = io::load(path, &Device::cpu())?;
        Self::new(&tensors).map_err(|reason| format!("{} {reason}", path.display()).into())
    }

    pub fn new(tensors: &BTreeMap<String, Tensor>) -> Result<Self> {
        let bytes = |name: &str| match tensors.get(name) {
            Some(tensor) if tensor.dtype() == DType::U8 => Ok(tensor.to_vec::<u8>()?),
            _ => Result::Err(format!("has no u8 tensor named {name}").into()),
        };
        let (pixels, labels) = (bytes("images")?, bytes("labels")?);
        if pixels.len() != PIXELS * labels.len() {
            return Err("does not hold one 8×8 image for each label".into());
        }
        Ok(Self(pixels.as_chunks().0.iter().copied().zip(labels).collect()))
    }

    /// The images to train on, and those to test on: numbers 0, 5, 10 and so on.
    pub fn hold_out_every_fifth(self) -> (Self, Self) {
        let (mut training, mut test) = (Vec::new(), Vec::new());
        for (index, example) in self.0.into_iter().enumerate() {
            if index % 5 == 0 { &mut test } else { &mut training }.push(example);
        }
        (Self(training), Self(test))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Images `[members, 64]` with values from 0 to 1, and their labels.
    pub fn batch(&self, members: &[usize], device: &Device) -> (Tensor, Tensor) {
        let (images, labels): (Vec<_>, Vec<_>) = members.iter().map(|&index| self.0[index]).unzip();
        let images = Tensor::from_slice(images.as_flattened(), [members.len(), PIXELS], device);
        (images / BRIGHTEST, Tensor::from_slice(&labels, [members.len()], device))
    }
}
