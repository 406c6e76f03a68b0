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
