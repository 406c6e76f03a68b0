//! Discrete Fourier transforms of the last axis.

use super::Scalar;

/// A complex input or output is two arrays, its real and its imaginary part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fft {
    pub kind: FftKind,
    /// Of the signal.
    pub len: usize,
    /// Multiplies every result.
    pub scale: Scalar,
    /// Multiplies each bin of a real signal's spectrum that stands for its mirror image too: all but the first
    /// and, if the length is even, the last. With it, each real transform is the adjoint of the other kind.
    pub paired_scale: Scalar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FftKind {
    /// Complex to complex, with exp(−2πi · jk / n).
    Forward,
    /// The same with exp(2πi · jk / n).
    Inverse,
    /// From a real signal to the first `len / 2 + 1` bins of its spectrum.
    FromReal,
    /// From those bins to the signal. It ignores the imaginary part of a bin that is its own mirror image.
    ToReal,
}

impl Fft {
    pub fn new(kind: FftKind, len: usize, scale: f64) -> Self {
        Self { kind, len, scale: scale.into(), paired_scale: 1.0.into() }
    }

    pub fn name(self) -> &'static str {
        match self.kind {
            FftKind::Forward => "fft",
            FftKind::Inverse => "ifft",
            FftKind::FromReal => "rfft",
            FftKind::ToReal => "irfft",
        }
    }

    /// The size of the output's last axis.
    pub fn output_len(self) -> usize {
        if self.kind == FftKind::FromReal { self.len / 2 + 1 } else { self.len }
    }

    /// The transform that carries gradients back through this one.
    pub fn adjoint(self) -> Self {
        let (kind, factor) = match self.kind {
            FftKind::Forward => (FftKind::Inverse, 1.0),
            FftKind::Inverse => (FftKind::Forward, 1.0),
            FftKind::FromReal => (FftKind::ToReal, 0.5),
            FftKind::ToReal => (FftKind::FromReal, 2.0),
        };
        Self { kind, paired_scale: (self.paired_scale.to_f64() * factor).into(), ..self }
    }
}
