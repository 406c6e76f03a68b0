//! Transforms of every kind of length, beside the sum that defines them.

use std::f64::consts::TAU;

use tapegrad::autograd::grad;
use tapegrad::prelude::*;
use tapegrad::{Complex, fft};

use crate::support::*;

/// Some bins of the transform of each row, term by term in f64.
fn by_definition(x: &Tensor, bins: &[usize]) -> Tensor {
    let (n, values) =
        (x.size(-1), on_cpu(x).to_dtype(DType::C128).to_vec::<Complex<f64>>().unwrap());
    let roots = Vec::from_iter((0..n).map(|k| Complex::cis(-TAU * k as f64 / n as f64)));
    let bin = |row: &[Complex<f64>], k: usize| {
        row.iter().enumerate().map(|(j, x)| x * roots[j * k % n]).sum()
    };
    let sums: Vec<Complex<f64>> =
        values.chunks(n).flat_map(|row| bins.iter().map(|&k| bin(row, k))).collect();
    Tensor::from_slice(&sums, [values.len() / n, bins.len()], &Device::cpu())
}

fn check_length(n: usize, dtype: DType, device: &Device) {
    let tolerance = if dtype == DType::C64 { 2e-6 } else { 1e-13 };
    let z = Tensor::randn_as([3, n], dtype, &Generator::new(n as u64, device));
    let (x, context) = (z.real(), format!("length {n}"));
    let (whole, half) = (fft::fft(&z, -1), fft::rfft(&x, -1));
    for (signal, spectrum) in [(&z, &whole), (&x, &half)] {
        let len = spectrum.size(-1);
        let bins = Vec::from_iter((0..len).step_by(len.div_ceil(40)).chain([len - 1]));
        let found = spectrum.index_select(1, &Tensor::from_indices(&bins, device));
        assert_close(&found, &by_definition(signal, &bins), tolerance, &context);
    }
    assert_close(&fft::ifft(&whole, -1), &z, tolerance, &context);
    assert_close(&fft::irfft(&half, n, -1), &x, tolerance, &context);
    // The first bin has no imaginary part, and one that it is given is ignored.
    assert_values(&half.select(1, 0).imag(), &[0.0; 3], 0.0);
    let spoiled = Tensor::complex(&half.real(), &half.imag().slice_assign(s![.., 0], f64::NAN));
    assert_close(&fft::irfft(&spoiled, n, -1), &x, tolerance, &context);
    // Along columns, where neighbouring threads take neighbouring lines.
    assert_close(&fft::fft(&z.t().contiguous(), 0).t(), &whole, tolerance, &context);
    let round_trip = |x: &Tensor| fft::irfft(&fft::rfft(x, -1), n, -1).square().sum(..);
    assert_close(&grad(round_trip)(&x), &(2 * &x), tolerance, &context);
}

/// Every radix, a whole workgroup and more, and primes.
const LENGTHS: [usize; 16] =
    [1, 2, 3, 8, 13, 14, 45, 64, 97, 256, 1000, 4096, 4099, 8192, 30_000, 100_003];

#[test]
fn every_kind_of_length_meets_the_definition() {
    for device in both() {
        for n in LENGTHS {
            tapegrad::with_fusion(!is_software(&device), || check_length(n, DType::C64, &device));
        }
    }
    LENGTHS.into_iter().for_each(|n| check_length(n, DType::C128, &Device::cpu()));
}

#[test]
fn long_transforms_fit_webgpus_default_limits() {
    for device in weakest_gpu().iter() {
        [2048, 4096].into_iter().for_each(|n| check_length(n, DType::C64, device));
    }
}

#[test]
fn a_huge_or_nan_signal_does_not_reach_its_neighbours() {
    for device in both() {
        let x = Tensor::randn([4, 30], &Generator::new(0, &device));
        let scales = vector(&[1.0, 1e25, 1e-25, f32::NAN], &device).unsqueeze(1);
        let back = fft::irfft(&fft::rfft(&(&x * &scales), -1), 30, -1) / scales;
        assert_close(&back.narrow(0, 0, 3), &x.narrow(0, 0, 3), 1e-6, "the others");
        assert!(doubles(&back.select(0, 3)).iter().all(|x| x.is_nan()));
    }
}
