//! Discrete Fourier transforms, as in `torch.fft`, with short-time transforms and windows.
//!
//! Any length takes O(n log n). f64 gives c128, and every other real dtype c64. By default only the inverses
//! divide by the length; the functions whose names end in `_with` take another [`Norm`].
//!
//! ```
//! use tapegrad::{Complex, fft, prelude::*};
//!
//! let x = Tensor::from_slice(&[1.0f32, 2.0, 0.0, 0.0], [4], &Device::auto()?);
//! let spectrum = fft::rfft(&x, -1);
//! assert_eq!(spectrum.to_vec::<Complex<f32>>()?[1], Complex::new(1.0, -2.0));
//! assert_eq!(fft::irfft(&spectrum, 4, -1).to_vec::<f32>()?, [1.0, 2.0, 0.0, 0.0]);
//! # Ok::<(), tapegrad::Error>(())
//! ```

mod algorithms;
mod frequencies;
mod stft;
mod transforms;
mod windows;

pub use frequencies::{fftfreq, fftshift, ifftshift, rfftfreq};
pub use stft::{StftOptions, istft, stft};
pub use transforms::{
    Norm, fft, fft2, fftn, fftn_with, ifft, ifft2, ifftn, ifftn_with, irfft, irfft2, irfftn,
    irfftn_with, rfft, rfft2, rfftn, rfftn_with,
};
pub use windows::{bartlett_window, blackman_window, hamming_window, hann_window, kaiser_window};
