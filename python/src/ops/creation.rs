//! New tensors, random ones included.

use tapegrad::{DType, Device, Tensor, fft};

use crate::argument::{Sizes, Spread};
use crate::failure::{Result, require};
use crate::handle::Rng;
use crate::operand::{Operand, Real};

fn marked(tensor: Tensor, requires_grad: bool) -> Tensor {
    if requires_grad { tensor.requires_grad() } else { tensor }
}

fn float(dtype: Option<DType>) -> DType {
    dtype.unwrap_or(DType::F32)
}

/// A shape may be written out, or named.
fn shape_of(sizes: Spread<Sizes>, size: Option<Sizes>) -> Result<Vec<usize>> {
    require(size.is_none() || sizes.0.0.is_empty(), "the size was given twice")?;
    Ok(size.unwrap_or(sizes.0).0)
}

/// `input`, or zeros like it in another dtype or on another device. Under `vmap`, draws for the
/// first differ by example.
fn like(input: Tensor, dtype: Option<DType>, device: Option<Device>) -> Tensor {
    let dtype = dtype.unwrap_or(input.dtype());
    match device.filter(|device| device != input.device()) {
        Some(device) => Tensor::zeros_as(input.shape(), dtype, &device),
        None if input.dtype().is_complex() => input.real().to_dtype(dtype),
        None => input.to_dtype(dtype),
    }
}

functions! { TENSOR:
    /// Zeros. They take no memory until it is needed.
    fn zeros(
        sizes: Spread<Sizes>; size: Option<Sizes> = None, dtype: Option<DType> = None,
        device: Device = None, requires_grad: bool = False,
    ) -> Tensor {
        marked(Tensor::zeros_as(shape_of(sizes, size)?, float(dtype), &device), requires_grad)
    }

    /// Ones.
    fn ones(
        sizes: Spread<Sizes>; size: Option<Sizes> = None, dtype: Option<DType> = None,
        device: Device = None, requires_grad: bool = False,
    ) -> Tensor {
        marked(Tensor::ones_as(shape_of(sizes, size)?, float(dtype), &device), requires_grad)
    }

    /// `fill_value` at every position. Without a `dtype`, a float gives float32 and an integer
    /// int64.
    fn full(
        size: Sizes, fill_value: Operand; dtype: Option<DType> = None, device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor {
        let dtype = dtype.unwrap_or(fill_value.dtype());
        marked(fill_value.filled(&size.0, dtype, &device), requires_grad)
    }

    /// Zeros with the shape of `input`, and by default its dtype and device.
    fn zeros_like(
        input: Tensor; dtype: Option<DType> = None, device: Option<Device> = None,
        requires_grad: bool = False,
    ) -> Tensor {
        marked(like(input, dtype, device).zeros_like(), requires_grad)
    }

    /// Ones with the shape of `input`, and by default its dtype and device.
    fn ones_like(
        input: Tensor; dtype: Option<DType> = None, device: Option<Device> = None,
        requires_grad: bool = False,
    ) -> Tensor {
        marked(like(input, dtype, device).ones_like(), requires_grad)
    }

    /// `fill_value` in the shape of `input`, and by default in its dtype and on its device.
    fn full_like(
        input: Tensor, fill_value: Operand;
        dtype: Option<DType> = None, device: Option<Device> = None, requires_grad: bool = False,
    ) -> Tensor {
        let like = like(input, dtype, device);
        marked(fill_value.filled(like.shape(), like.dtype(), like.device()), requires_grad)
    }

    /// The values from `start` up to `end`, which is left out. One argument alone is the end.
    fn arange(
        start: Option<Real> = None, end: Option<Real> = None, step: Real = 1;
        dtype: Option<DType> = None, device: Device = None, requires_grad: bool = False,
    ) -> Tensor {
        let (start, end) = (end.and(start).unwrap_or(Real::Int(0)), end.or(start));
        require(end.is_some(), "arange: needs an end")?;
        let values = match (start, end.unwrap_or(start), step) {
            (Real::Int(start), Real::Int(end), Real::Int(step)) => {
                Tensor::arange_as(start, end, step, dtype.unwrap_or(DType::I64), &device)
            }
            (start, end, step) => Tensor::arange_as(
                start.to_f64(),
                end.to_f64(),
                step.to_f64(),
                float(dtype),
                &device,
            ),
        };
        marked(values, requires_grad)
    }

    /// `steps` evenly spaced values from `start` to `end`, both included.
    fn linspace(
        start: f64, end: f64, steps: usize; dtype: Option<DType> = None, device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor {
        let dtype = float(dtype);
        let values = match dtype.is_float() || dtype.is_complex() {
            true => Tensor::linspace_as(start, end, steps, dtype, &device),
            // In f64, so that no value is rounded across an integer.
            false => Tensor::linspace_as(start, end, steps, DType::F64, &Device::cpu())
                .to_dtype(dtype)
                .to_device(&device),
        };
        marked(values, requires_grad)
    }

    /// A matrix of `n` rows and `m` columns, with ones on its diagonal.
    fn eye(
        n: usize, m: Option<usize> = None; dtype: Option<DType> = None, device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor {
        let [rows, columns] = [n, m.unwrap_or(n)].map(|count| Tensor::arange(0, count, 1, &device));
        marked(rows.unsqueeze(1).eq(columns).to_dtype(float(dtype)), requires_grad)
    }

    /// Values that are uniform in [0, 1).
    fn rand(
        sizes: Spread<Sizes>; size: Option<Sizes> = None, generator: Rng = None,
        dtype: Option<DType> = None, device: Device = None, requires_grad: bool = False,
    ) -> Tensor {
        marked(
            Tensor::rand_as(shape_of(sizes, size)?, float(dtype), &generator.on(&device)),
            requires_grad,
        )
    }

    /// Standard normal values.
    fn randn(
        sizes: Spread<Sizes>; size: Option<Sizes> = None, generator: Rng = None,
        dtype: Option<DType> = None, device: Device = None, requires_grad: bool = False,
    ) -> Tensor {
        marked(
            Tensor::randn_as(shape_of(sizes, size)?, float(dtype), &generator.on(&device)),
            requires_grad,
        )
    }

    /// Values that are uniform in [0, 1), in the shape of `input`.
    fn rand_like(
        input: Tensor; generator: Rng = None, dtype: Option<DType> = None,
        device: Option<Device> = None, requires_grad: bool = False,
    ) -> Tensor {
        let like = like(input, dtype, device);
        marked(like.rand_like(&generator.on(like.device())), requires_grad)
    }

    /// Standard normal values, in the shape of `input`.
    fn randn_like(
        input: Tensor; generator: Rng = None, dtype: Option<DType> = None,
        device: Option<Device> = None, requires_grad: bool = False,
    ) -> Tensor {
        let like = like(input, dtype, device);
        marked(like.randn_like(&generator.on(like.device())), requires_grad)
    }

    /// Integers from `low` up to `high`, in the shape of `input`. One bound alone is the upper.
    fn randint_like(
        input: Tensor, low: i64 = 0, high: Option<i64> = None; generator: Rng = None,
        dtype: Option<DType> = None, device: Option<Device> = None,
    ) -> Tensor {
        let like = like(input, dtype, device);
        like.randint_like(
            high.map_or(0, |_| low),
            high.unwrap_or(low),
            &generator.on(like.device()),
        )
    }

    /// The integers below `n`, in a random order.
    fn randperm(
        n: usize; generator: Rng = None, dtype: Option<DType> = None, device: Device = None,
    ) -> Tensor {
        Tensor::randperm(n, &generator.on(&device)).to_dtype(dtype.unwrap_or(DType::I64))
    }

    /// Ones with the probabilities `input`, and otherwise zeros.
    fn bernoulli(input: Tensor; generator: Rng = None) -> Tensor {
        input.bernoulli(&generator.on(input.device()))
    }

    /// Draws positions from each row of weights.
    fn multinomial(
        input: Tensor, num_samples: usize, replacement: bool = False; generator: Rng = None,
    ) -> Tensor {
        input.multinomial(num_samples, replacement, &generator.on(input.device()))
    }

    /// Hann's window.
    fn hann_window(
        window_length: usize, periodic: bool = True; dtype: Option<DType> = None,
        device: Device = None,
    ) -> Tensor {
        fft::hann_window(window_length, periodic, float(dtype), &device)
    }

    /// Hamming's window.
    fn hamming_window(
        window_length: usize, periodic: bool = True; dtype: Option<DType> = None,
        device: Device = None,
    ) -> Tensor {
        fft::hamming_window(window_length, periodic, float(dtype), &device)
    }

    /// Blackman's window.
    fn blackman_window(
        window_length: usize, periodic: bool = True; dtype: Option<DType> = None,
        device: Device = None,
    ) -> Tensor {
        fft::blackman_window(window_length, periodic, float(dtype), &device)
    }

    /// Bartlett's window, which is a triangle.
    fn bartlett_window(
        window_length: usize, periodic: bool = True; dtype: Option<DType> = None,
        device: Device = None,
    ) -> Tensor {
        fft::bartlett_window(window_length, periodic, float(dtype), &device)
    }

    /// Kaiser's window.
    fn kaiser_window(
        window_length: usize, periodic: bool = True, beta: f64 = 12.0; dtype: Option<DType> = None,
        device: Device = None,
    ) -> Tensor {
        fft::kaiser_window(window_length, periodic, beta, float(dtype), &device)
    }
}

functions! { PRIMITIVES:
    fn randint(
        low: i64, high: i64, size: Sizes, dtype: Option<DType>, device: Device, generator: Rng,
    ) -> Tensor {
        Tensor::zeros_as(size.0, dtype.unwrap_or(DType::I64), &device).randint_like(
            low,
            high,
            &generator.on(&device),
        )
    }
}
