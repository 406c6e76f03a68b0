//! Fourier transforms.

use tapegrad::fft::{self, Norm, StftOptions};
use tapegrad::{DType, Device, Tensor};

use super::spatial::pad_mode;
use crate::argument::{Configure, Dims, Ints, choose};
use crate::failure::{Result, require};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Forward,
    Inverse,
    OfReal,
    ToReal,
}

/// Each axis is first cut, or padded with zeros, to its entry in `sizes`. One of −1 keeps its size.
fn transform(
    kind: Kind,
    input: &Tensor,
    sizes: Option<Vec<isize>>,
    dim: Dims,
    norm: Option<String>,
) -> Result<Tensor> {
    let norms = [("backward", Norm::Backward), ("forward", Norm::Forward), ("ortho", Norm::Ortho)];
    let norm = choose("norm", norm.as_deref().unwrap_or("backward"), &norms)?;
    let axes = match (&dim.0, &sizes) {
        (None, Some(sizes)) => Vec::from_iter(-(sizes.len() as isize)..0),
        _ => dim.of(input),
    };
    let given = sizes.unwrap_or(vec![-1; axes.len()]);
    require(given.len() == axes.len(), "there must be a size for each axis")?;
    require(
        given.iter().all(|&size| size > 0 || size == -1),
        "a transform's size must be positive",
    )?;
    let (mut resized, mut sizes) = (input.clone(), Vec::new());
    for (place, (&axis, size)) in axes.iter().zip(given).enumerate() {
        let (own, is_halved) = (input.size(axis), kind == Kind::ToReal && place + 1 == axes.len());
        let size = usize::try_from(size).unwrap_or(if is_halved {
            2 * own.saturating_sub(1)
        } else {
            own
        });
        let needed = if is_halved { size / 2 + 1 } else { size };
        if needed != own {
            resized = resized
                .movedim(axis, -1)
                .pad([0, needed as isize - own as isize], 0)
                .movedim(-1, axis);
        }
        sizes.push(size);
    }
    Ok(match kind {
        Kind::Forward => fft::fftn_with(&resized, axes, norm),
        Kind::Inverse => fft::ifftn_with(&resized, axes, norm),
        Kind::OfReal => fft::rfftn_with(&resized, axes, norm),
        Kind::ToReal => fft::irfftn_with(&resized, sizes, axes, norm),
    })
}

macro_rules! transforms {
    ($($kind:ident: $one:ident $two:ident $any:ident $doc:literal;)*) => {
        functions! { ALONG_ONE: $(
            #[doc = concat!($doc, ", of size `n` along `dim`.")]
            fn $one(
                input: Tensor, n: Option<isize> = None, dim: isize = -1,
                norm: Option<String> = None,
            ) -> Tensor {
                transform(Kind::$kind, &input, n.map(|n| vec![n]), Dims(Some(vec![dim])), norm)?
            }
        )* }

        functions! { ALONG_TWO: $(
            #[doc = concat!($doc, ", of the sizes `s` along two axes.")]
            fn $two(
                input: Tensor, s: Option<Ints> = None, dim: Dims = (-2, -1),
                norm: Option<String> = None,
            ) -> Tensor {
                transform(Kind::$kind, &input, s.map(|s| s.0), dim, norm)?
            }
        )* }

        functions! { ALONG_ANY: $(
            #[doc = concat!($doc, ", of the sizes `s` along `dim`, or along all axes.")]
            fn $any(
                input: Tensor, s: Option<Ints> = None, dim: Dims = None,
                norm: Option<String> = None,
            ) -> Tensor {
                transform(Kind::$kind, &input, s.map(|s| s.0), dim, norm)?
            }
        )* }
    };
}

transforms! {
    Forward: fft fft2 fftn "The discrete Fourier transform";
    Inverse: ifft ifft2 ifftn "The inverse Fourier transform";
    OfReal: rfft rfft2 rfftn "The first half of a real signal's Fourier transform";
    ToReal: irfft irfft2 irfftn "The real signal that has this half of a Fourier transform";
}

functions! { FFT:
    /// Moves the frequency 0 to the middle.
    fn fftshift(input: Tensor, dim: Dims = None) -> Tensor { fft::fftshift(&input, dim.of(&input)) }

    /// Undoes `fftshift`.
    fn ifftshift(input: Tensor, dim: Dims = None) -> Tensor {
        fft::ifftshift(&input, dim.of(&input))
    }

    /// The frequencies of `fft`, for `n` samples that are `d` apart.
    fn fftfreq(
        n: usize, d: f64 = 1.0; dtype: Option<DType> = None, device: Device = None,
    ) -> Tensor {
        fft::fftfreq(n, d, dtype.unwrap_or(DType::F32), &device)
    }

    /// The frequencies of `rfft`, for `n` samples that are `d` apart.
    fn rfftfreq(
        n: usize, d: f64 = 1.0; dtype: Option<DType> = None, device: Device = None,
    ) -> Tensor {
        fft::rfftfreq(n, d, dtype.unwrap_or(DType::F32), &device)
    }
}

fn framing(
    hop_length: Option<usize>,
    window: Option<Tensor>,
    center: bool,
    normalized: bool,
) -> StftOptions {
    let options = StftOptions::new().center(center).normalized(normalized);
    options.given(hop_length, StftOptions::hop_length).given(window.as_ref(), StftOptions::window)
}

functions! { PRIMITIVES:
    fn stft(
        input: Tensor, n_fft: usize, hop_length: Option<usize>, window: Option<Tensor>,
        center: bool, mode: String, normalized: bool, onesided: Option<bool>,
    ) -> Tensor {
        let options = framing(hop_length, window, center, normalized)
            .pad_mode(pad_mode("pad_mode", &mode, "constant")?);
        fft::stft(&input, n_fft, &options.given(onesided, StftOptions::onesided))
    }

    fn istft(
        input: Tensor, n_fft: usize, hop_length: Option<usize>, window: Option<Tensor>,
        center: bool, normalized: bool, length: Option<usize>,
    ) -> Tensor {
        fft::istft(
            &input,
            n_fft,
            &framing(hop_length, window, center, normalized).given(length, StftOptions::length),
        )
    }
}
