//! What convolutions, pooling and the norms over channels take.

use tapegrad::prelude::*;
use tapegrad::{ConvOptions, Interpolation, PoolOptions, nn};

use crate::{count_named, kernels, on_each_device, peak_growth};

#[test]
fn windows_take_no_memory() {
    on_each_device(|device, rng| {
        let signal = Tensor::randn([1, 1, 100_000], rng).requires_grad();
        let long = PoolOptions::new(1000).stride(1);
        for pool in [Tensor::max_pool1d, Tensor::avg_pool1d] {
            let growth = peak_growth(device, || pool(&signal, &long).square().sum(..).backward());
            assert!(growth <= 5 * 4 * 100_000, "{growth} bytes on {device}");
        }
        let images = Tensor::randn([2, 16, 48, 48], rng).requires_grad();
        for groups in [1, 16] {
            let conv =
                nn::Conv2d::new(16, 16, 7, &ConvOptions::new().padding(3).groups(groups), rng);
            let growth = peak_growth(device, || conv.forward(&images).square().sum(..).backward());
            assert!(growth <= 8 * 4 * images.numel() as u64, "{growth} bytes on {device}");
        }
    });
}

#[test]
fn channels_stay_last_from_one_convolution_to_the_next() {
    on_each_device(|device, rng| {
        let conv = |inputs| nn::Conv2d::new(inputs, 16, 3, &ConvOptions::new().padding(1), rng);
        let (first, second, norms) = (
            conv(16),
            conv(32),
            (nn::BatchNorm::new(16, device), nn::GroupNorm::new(4, 16, device)),
        );
        let x = Tensor::randn([3, 16, 10, 10], rng);
        let kernels = kernels(device, || {
            let skip = norms.0.forward(&first.forward(&x)).relu() + &x;
            let coarse = norms
                .1
                .forward(&skip.max_pool2d(2))
                .silu()
                .interpolate([10, 10], Interpolation::Bilinear);
            let output = second.forward(&Tensor::cat(&[coarse, skip], 1)).relu();
            (output.square().mean(..).backward(), output)
        });
        assert_eq!(count_named(&kernels, "conv+add+relu"), 1, "{kernels:#?}");
        // The input's channels are put last for each pass, and one more copy takes part of the joined gradient.
        let is_large_copy = |name: &&String| {
            name.starts_with("copy [3, 10, 10") || name.starts_with("copy [3, 16, 10")
        };
        assert!(kernels.iter().filter(is_large_copy).count() <= 3, "{kernels:#?}");
    });
}

#[test]
fn shapes_that_would_starve_a_kernel_or_waste_its_work_run_as_the_definition() {
    on_each_device(|device, rng| {
        let runs = |name: &str, shape: [usize; 4], op: &dyn Fn(&Tensor) -> Tensor| {
            let x = Tensor::randn(shape, rng).requires_grad();
            count_named(&kernels(device, || op(&x).square().sum(..).backward()), name) > 0
        };
        let weight = Tensor::randn([16, 16, 4, 4], rng);
        let transposed = |x: &Tensor| x.conv_transpose2d(&weight, None, &ConvOptions::new());
        assert!(runs("conv_backward_input", [2, 16, 4, 4], &transposed));
        assert!(!runs("conv_backward_input", [2, 16, 1, 1], &transposed));
        let pooled = |x: &Tensor| x.adaptive_avg_pool2d(2);
        assert!(runs("pool", [1, 3, 9, 9], &pooled));
        assert!(!runs("pool", [1, 3, 41, 41], &pooled));
        let resized = |x: &Tensor| x.interpolate([40, 40], Interpolation::Bilinear);
        assert!(runs("resize_backward", [1, 3, 10, 10], &resized));
        assert!(!runs("resize_backward", [1, 3, 1, 1], &resized));
    });
}
