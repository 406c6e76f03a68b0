//! The rows of `fft`.

use tapegrad::PadMode;
use tapegrad::fft::{self, Norm, StftOptions};
use tapegrad::prelude::*;

use super::Trait::*;
use super::samples::{Input, given, positive, real};
use super::{Row, mixing, row, rows_of};

const ANY: [Input; 1] = [given(&[1.0], &[1])];
const CUBE: [Input; 1] = [real(&[3, 4, 6])];
/// Odd lengths, of which one is a prime that no kernel has.
const ODD: [Input; 1] = [real(&[2, 5, 11])];
const FRAMES: [Input; 3] = [real(&[2, 5, 7]), real(&[2, 5, 7]), positive(&[6])];

fn framing(window: &Tensor) -> StftOptions {
    StftOptions::new().hop_length(3).window(window)
}

#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    mixing("fft", CUBE, "torch.fft.fft(a, dim=1)", |[a]| fft::fft(a, 1))
        .refuses("axis 3 is out of range", |[a]| fft::fft(a, 3))
        .refuses("cannot transform a signal of length 0", |[a]| fft::fft(&a.narrow(1, 0, 0), 1)),
    mixing("fft: a prime length", ODD, "torch.fft.fft(a)", |[a]| fft::fft(a, -1)),
    mixing("ifft", CUBE, "torch.fft.ifft(a, dim=0)", |[a]| fft::ifft(a, 0)),
    mixing("rfft", CUBE, "torch.fft.rfft(a)", |[a]| fft::rfft(a, -1)),
    mixing("rfft: an odd length", ODD, "torch.fft.rfft(a, dim=1)", |[a]| fft::rfft(a, 1)),
    mixing("irfft", CUBE, "torch.fft.irfft(a, 10)", |[a]| fft::irfft(a, 10, -1))
        .refuses("cannot transform a signal of length 0", |[a]| fft::irfft(a, 0, -1)),
    mixing("irfft: cut, to an odd length", CUBE, "torch.fft.irfft(a, 5, 1)", |[a]| fft::irfft(a, 5, 1)),
    mixing("irfft: padded", CUBE, "torch.fft.irfft(a, 8, 0)", |[a]| fft::irfft(a, 8, 0)),
    mixing("fft2", CUBE, "torch.fft.fft2(a)", |[a]| fft::fft2(a)),
    mixing("ifft2", CUBE, "torch.fft.ifft2(a)", |[a]| fft::ifft2(a)),
    mixing("rfft2", CUBE, "torch.fft.rfft2(a)", |[a]| fft::rfft2(a)),
    mixing("irfft2", CUBE, "torch.fft.irfft2(a, (5, 8))", |[a]| fft::irfft2(a, [5, 8])),
    mixing("fftn", CUBE, "torch.fft.fftn(a, dim=(0, 1, 2))", |[a]| fft::fftn(a, [0, 1, 2]))
        .refuses("repeat an axis", |[a]| fft::fftn(a, [1, -2])),
    mixing("ifftn", CUBE, "torch.fft.ifftn(a, dim=(2, 0))", |[a]| fft::ifftn(a, [2, 0])),
    mixing("rfftn", CUBE, "torch.fft.rfftn(a, dim=(2, 1))", |[a]| fft::rfftn(a, [2, 1]))
        .refuses("needs an axis", |[a]| fft::rfftn(a, [])),
    mixing("irfftn", CUBE, "torch.fft.irfftn(a, (4, 4), (2, 0))", |[a]| fft::irfftn(a, [4, 4], [2, 0]))
        .refuses("sizes [4] do not fit axes [2, 0]", |[a]| fft::irfftn(a, [4], [2, 0])),
    mixing("fftn_with", CUBE, "torch.fft.fft2(a, norm='ortho')", |[a]| fft::fftn_with(a, [1, 2], Norm::Ortho)),
    mixing("ifftn_with", CUBE, "torch.fft.ifft(a, norm='forward')", |[a]| fft::ifftn_with(a, -1, Norm::Forward)),
    mixing("rfftn_with", CUBE, "torch.fft.rfft2(a, norm='forward')", |[a]| fft::rfftn_with(a, [1, 2], Norm::Forward)),
    mixing("irfftn_with", CUBE, "torch.fft.irfft2(a, (4, 10), norm='ortho')", |[a]| fft::irfftn_with(a, [4, 10], [1, 2], Norm::Ortho)),
    row("fftshift", CUBE, "torch.fft.fftshift(a, (0, 2))", |[a]| fft::fftshift(a, [0, 2])),
    row("ifftshift", CUBE, "torch.fft.ifftshift(a)", |[a]| fft::ifftshift(a, ..)),
    row("fftfreq", ANY, "torch.fft.fftfreq(6, 0.25)", |[a]| fft::fftfreq(6, 0.25, DType::F32, a.device())).is(Fixed)
        .refuses("the spacing must be finite and not 0", |[a]| fft::fftfreq(6, 0.0, DType::F32, a.device())),
    row("fftfreq: an odd length", ANY, "torch.fft.fftfreq(7)", |[a]| fft::fftfreq(7, 1.0, DType::F32, a.device())).is(Fixed),
    row("rfftfreq", ANY, "torch.fft.rfftfreq(6, 3)", |[a]| fft::rfftfreq(6, 3.0, DType::F32, a.device())).is(Fixed)
        .refuses("needs a float dtype, not i32", |[a]| fft::rfftfreq(6, 1.0, DType::I32, a.device())),
    row("hann_window", ANY, "torch.hann_window(9, True)", |[a]| fft::hann_window(9, true, DType::F32, a.device())).is(Fixed),
    row("hamming_window", ANY, "torch.hamming_window(9, False)", |[a]| fft::hamming_window(9, false, DType::F32, a.device())).is(Fixed),
    row("blackman_window", ANY, "torch.blackman_window(9, True)", |[a]| fft::blackman_window(9, true, DType::F32, a.device())).is(Fixed),
    row("bartlett_window", ANY, "torch.bartlett_window(9, False)", |[a]| fft::bartlett_window(9, false, DType::F32, a.device())).is(Fixed),
    row("hann_window: of one value", ANY, "torch.hann_window(1)", |[a]| fft::hann_window(1, true, DType::F32, a.device())).is(Fixed),
    row("kaiser_window", ANY, "torch.kaiser_window(8, True, 12, dtype=torch.double)", |[a]| fft::kaiser_window(8, true, 12.0, DType::F32, a.device())).is(Fixed)
        .refuses("beta must be from 0 to 700", |[a]| fft::kaiser_window(8, true, -1.0, DType::F32, a.device())),
    mixing("stft", [real(&[2, 19]), positive(&[5])], "torch.stft(a, 8, 3, len(b), b.real, return_complex=True)",
        |[a, b]| fft::stft(a, 8, &framing(&b.real())))
        .refuses("frames of 40 need 21 samples", |[a, b]| fft::stft(a, 40, &framing(b)))
        .refuses("a window of shape [5] does not fit frames of 4", |[a, b]| fft::stft(a, 4, &framing(b)))
        .refuses("must be positive, but are 3 and 0", |[a, _]| fft::stft(a, 3, &StftOptions::new())),
    mixing("stft: all frequencies", [real(&[19])], "torch.stft(a, 9, center=False, normalized=True, onesided=False, return_complex=True)",
        |[a]| fft::stft(a, 9, &StftOptions::new().center(false).normalized(true).onesided(false))),
    mixing("stft: other paddings", [real(&[19])], "joined([torch.stft(a, 8, pad_mode=m, return_complex=True) for m in ('constant', 'replicate')])",
        |[a]| super::joined([None, Some(PadMode::Replicate)].map(|mode| fft::stft(a, 8, &StftOptions::new().pad_mode(mode))).into())),
    mixing("istft", FRAMES, "torch.istft(torch.complex(a, b), 8, 3, len(c), c)", |[a, b, c]| fft::istft(&Tensor::complex(a, b), 8, &framing(c)))
        .refuses("needs complex values, not f32", |[a, _, c]| fft::istft(a, 8, &framing(c)))
        .refuses("needs frames of 7 frequencies", |[a, b, c]| fft::istft(&Tensor::complex(a, b), 12, &framing(c)))
        .faults("leave a sample uncovered", |[a, b, c]| fft::istft(&Tensor::complex(a, b), 8, &framing(c).hop_length(7))),
    mixing("istft: to a length", FRAMES, "torch.istft(torch.complex(a, b), 8, 3, len(c), c, length=20)",
        |[a, b, c]| fft::istft(&Tensor::complex(a, b), 8, &framing(c).length(20))),
    mixing("istft: complex", FRAMES, "torch.istft(torch.complex(a, b), 5, center=False, normalized=True, return_complex=True, length=13)",
        |[a, b, _]| fft::istft(&Tensor::complex(a, b), 5, &StftOptions::new().center(false).normalized(true).length(13))),
]}
