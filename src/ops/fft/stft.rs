//! The short-time Fourier transform and its inverse.

use super::transforms::{from_real, to_real};
use super::{Norm, fftn_with, ifftn_with};
use crate::ops::checks::expect_countable;
use crate::tensor::Site;
use crate::{PadMode, Tensor};

/// The choices of [`stft`] and [`istft`], with PyTorch's names and defaults. Give both the same.
#[derive(Clone, Debug)]
pub struct StftOptions {
    hop_length: Option<usize>,
    window: Option<Tensor>,
    center: bool,
    pad_mode: Option<PadMode>,
    norm: Norm,
    onesided: Option<bool>,
    length: Option<usize>,
}

impl Default for StftOptions {
    fn default() -> Self {
        let (center, pad_mode, norm) = (true, Some(PadMode::Reflect), Norm::Backward);
        Self {
            hop_length: None,
            window: None,
            center,
            pad_mode,
            norm,
            onesided: None,
            length: None,
        }
    }
}

impl StftOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the distance between frames: a quarter of `n_fft` by default.
    #[must_use]
    pub fn hop_length(self, hop_length: usize) -> Self {
        Self { hop_length: Some(hop_length), ..self }
    }

    /// Multiplies each frame by this real vector. One shorter than `n_fft` is centred among zeros.
    #[must_use]
    pub fn window(self, window: &Tensor) -> Self {
        Self { window: Some(window.clone()), ..self }
    }

    /// Sets whether the signal is padded by half a frame at each end, as it is by default, so that frame t is
    /// centred on sample `t · hop_length`.
    #[must_use]
    pub fn center(self, center: bool) -> Self {
        Self { center, ..self }
    }

    /// Sets that padding: a reflection by default, and zeros for `None`.
    #[must_use]
    pub fn pad_mode(self, mode: impl Into<Option<PadMode>>) -> Self {
        Self { pad_mode: mode.into(), ..self }
    }

    /// Sets whether each frame's transform is [`Norm::Ortho`].
    #[must_use]
    pub fn normalized(self, normalized: bool) -> Self {
        Self { norm: if normalized { Norm::Ortho } else { Norm::Backward }, ..self }
    }

    /// Sets whether only the first `n_fft / 2 + 1` frequencies are kept, as by default they are for a real signal.
    #[must_use]
    pub fn onesided(self, onesided: bool) -> Self {
        Self { onesided: Some(onesided), ..self }
    }

    /// Cuts the result of [`istft`] to this length, or pads it with zeros.
    #[must_use]
    pub fn length(self, length: usize) -> Self {
        Self { length: Some(length), ..self }
    }

    /// The hop, the padding at each end, and a window of `n_fft` values.
    #[track_caller]
    fn framing(&self, op: &str, x: &Tensor, n_fft: usize) -> (usize, usize, Tensor) {
        let (hop, dtype) = (self.hop_length.unwrap_or(n_fft / 4), x.dtype().to_real());
        check_value!(
            n_fft > 0 && hop > 0,
            "{op}: n_fft and hop_length must be positive, but are {n_fft} and {hop}"
        );
        expect_countable(op, &[n_fft, hop]);
        let window =
            self.window.clone().unwrap_or_else(|| Tensor::ones_as([n_fft], dtype, x.device()));
        check_dtype!(
            window.dtype().is_float(),
            "{op}: the window must be real floats, not {}",
            window.dtype()
        );
        x.expect_same_device(op, &window);
        let (shape, len) = (window.shape(), window.numel());
        check_shape!(
            shape == [len] && (1..=n_fft).contains(&len),
            "{op}: a window of shape {shape:?} does not fit frames of {n_fft}"
        );
        let window = window.to_dtype(dtype).pad([(n_fft - len) / 2, (n_fft - len).div_ceil(2)], 0);
        (hop, if self.center { n_fft / 2 } else { 0 }, window)
    }
}

/// The transform of each frame of `n_fft` samples: from `[.., samples]` to complex `[.., frequencies, frames]`.
///
/// ```
/// use tapegrad::fft::{self, StftOptions};
/// use tapegrad::prelude::*;
///
/// let device = Device::auto()?;
/// let audio = Tensor::randn([16_000], &Generator::new(0, &device));
/// let window = fft::hann_window(400, true, DType::F32, &device);
/// let options = StftOptions::new().hop_length(160).window(&window);
/// let spectrogram = fft::stft(&audio, 400, &options);
/// assert_eq!(spectrogram.shape(), [201, 101]);
/// let error = fft::istft(&spectrogram, 400, &options) - audio;
/// assert!(error.abs().max(..).item::<f32>()? < 1e-5);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn stft(x: &Tensor, n_fft: usize, options: &StftOptions) -> Tensor {
    const OP: &str = "stft";
    let _site = Site::of(OP).enter();
    x.expect_float_or_complex(OP);
    x.expect_axes(OP, 1);
    let (x, len) = (x.widened(), x.size(-1));
    let (hop, margin, window) = options.framing(OP, &x, n_fft);
    let shortest = match options.pad_mode {
        Some(PadMode::Reflect) => margin + 1,
        Some(PadMode::Circular) => margin,
        Some(PadMode::Replicate) | None => 1,
    };
    let shortest = shortest.max(n_fft - 2 * margin);
    check_shape!(
        len >= shortest,
        "{OP}: frames of {n_fft} need {shortest} samples, but the shape is {:?}",
        x.shape()
    );
    let padded = match options.pad_mode {
        Some(mode) => x.pad_with([margin; 2], mode),
        None => x.pad([margin; 2], 0),
    };
    let frames = padded.unfold(-1, n_fft, hop) * window;
    let spectra = match options.onesided.unwrap_or(!x.dtype().is_complex()) {
        true if x.dtype().is_complex() => {
            mistake!(Value, "{OP}: a complex signal has no onesided transform")
        }
        true => from_real(OP, &frames, -1, options.norm),
        false => fftn_with(&frames, -1, options.norm),
    };
    spectra.transpose(-1, -2)
}

/// The signal whose [`stft`] is closest to `x`. It is complex if `x` has all `n_fft` frequencies.
///
/// A sample that the windows do not cover is a fault.
#[track_caller]
pub fn istft(x: &Tensor, n_fft: usize, options: &StftOptions) -> Tensor {
    const OP: &str = "istft";
    /// PyTorch's.
    const LEAST_COVER: f64 = 1e-11;
    let _site = Site::of(OP).enter();
    check_dtype!(x.dtype().is_complex(), "{OP}: needs complex values, not {}", x.dtype());
    x.expect_axes(OP, 2);
    let ((hop, margin, window), spectra) = (options.framing(OP, x, n_fft), x.transpose(-1, -2));
    let is_onesided = options.onesided.unwrap_or(x.size(-2) != n_fft);
    let (bins, count) = (if is_onesided { n_fft / 2 + 1 } else { n_fft }, x.size(-1));
    check_shape!(
        x.size(-2) == bins && count > 0,
        "{OP}: needs frames of {bins} frequencies, but the shape is {:?}",
        x.shape()
    );
    expect_countable(OP, &[x.numel(), hop]);
    let frames = match is_onesided {
        true => to_real(OP, &spectra, &[n_fft], -1, options.norm),
        false => ifftn_with(&spectra, -1, options.norm),
    };
    let sums = (frames * &window).overlap_added(hop);
    let cover = window.square().expanded(&[count, n_fft]).overlap_added(hop);
    let available = cover.numel() - margin;
    let length = options.length.unwrap_or(available - margin);
    let [sums, cover] = [sums, cover].map(|own| own.narrow(-1, margin, length.min(available)));
    let is_covered = cover
        .gt(LEAST_COVER)
        .verified(OP, "the windows leave a sample uncovered; use a shorter hop_length, or center");
    (sums / cover).subject_to(&is_covered).pad([0, length.saturating_sub(available)], 0)
}
