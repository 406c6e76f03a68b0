//! What mixed precision and loss scaling cost.

use tapegrad::prelude::*;
use tapegrad::{GpuOptions, nn, optim};

use crate::{dispatches, on_each_device, peak_growth};

#[test]
fn row_kernels_stand_in_for_the_casts_around_them() {
    on_each_device(|device, rng| {
        if !device.is_gpu() {
            return;
        }
        let [x, weight, bias] =
            [&[40, 8][..], &[8], &[8]].map(|shape| Tensor::randn(shape, rng).requires_grad());
        let upstream = Tensor::randn([40, 8], rng).to_dtype(DType::F16);
        let normed = || x.layer_norm(Some(&weight), Some(&bias), 1e-5).to_dtype(DType::F16);
        assert_eq!(dispatches(device, normed), 1);
        let (y, options) = (normed(), tapegrad::BackwardOptions::new().upstream(&upstream));
        assert_eq!(dispatches(device, || y.backward_with(&options)), 2);

        let logits = Tensor::randn([40, 7], rng).to_dtype(DType::F16).requires_grad();
        let labels = Tensor::from_slice(&[1; 40], [40], device);
        let each = nn::CrossEntropyLoss::new().reduction(nn::Reduction::None);
        let losses = || with_precision(Precision::Mixed, || each.forward(&logits, &labels));
        assert_eq!(dispatches(device, losses), 1);
        let (y, options) = (losses(), options.upstream(&Tensor::randn([40], rng)));
        assert_eq!(dispatches(device, || y.backward_with(&options)), 1);
    });
}

#[test]
fn the_casts_of_weights_share_dispatches_while_they_are_small() {
    const LAYERS: usize = 4;
    on_each_device(|device, rng| {
        // The CPU widens them again for its matmuls.
        if !device.is_gpu() {
            return;
        }
        let chain = |x: &Tensor, weights: &[Tensor]| {
            let layer = |x: Tensor, weight| x.matmul(weight);
            with_precision(Precision::Mixed, || weights.iter().fold(x.clone(), layer))
        };
        let model = |width: usize, layers: usize| {
            let weights = Vec::from_iter((0..layers).map(|_| Tensor::randn([width; 2], rng)));
            (Tensor::randn([4, width], rng).to_dtype(DType::F16), weights)
        };
        let (x, weights) = model(16, LAYERS);
        let halves = Vec::from_iter(weights.iter().map(|weight| weight.to_dtype(DType::F16)));
        let products = dispatches(device, || chain(&x, &halves));
        assert_eq!(dispatches(device, || chain(&x, &weights)), products + 1);

        // These would be most of the memory, so each waits for its turn.
        let (x, weights) = model(256, LAYERS);
        let growth = peak_growth(device, || chain(&x, &weights));
        assert!(growth < 2 * 2 * 256 * 256, "{growth} bytes");
    });
}

#[test]
fn the_tape_holds_no_f32_copy_of_an_activation() {
    const SHAPE: [usize; 2] = [512, 64];
    const HALF_BYTES: u64 = 2 * 512 * 64;
    on_each_device(|device, rng| {
        let (x, weight) = (Tensor::randn(SHAPE, rng), Param::new(Tensor::randn([64, 64], rng)));
        let (norm, batch_norm) = (nn::RmsNorm::new(64, device), nn::BatchNorm::new(64, device));
        let half = || x.linear(&weight.value(), None);
        // Each saves the rounded `x`, and so many more activations.
        let cases: [(&str, &dyn Fn() -> Tensor, u64); 5] = [
            ("gelu", &|| x.linear_activation(&weight.value(), None, Activation::Gelu), 1),
            ("gelu_tanh", &|| half().gelu_tanh(), 1),
            ("swiglu", &|| [half()].map(|gate| gate.swiglu(&-&gate))[0].clone(), 2),
            ("norm", &|| norm.forward(&half()), 1),
            ("batch norm", &|| batch_norm.forward(&half()), 1),
        ];
        for (name, case, saved) in cases {
            device.sync().unwrap();
            let before = device.stats().live_bytes;
            let _loss = with_precision(Precision::Mixed, case).sum(..);
            device.sync().unwrap();
            let halves = (device.stats().live_bytes - before) / HALF_BYTES;
            assert_eq!(halves, 1 + saved, "{name} on {device}");
        }
    });
}

#[test]
fn loss_scaling_adds_a_few_dispatches_and_no_plans_or_copies() {
    const COUNT: usize = 21;
    const SIZE: usize = 1 << 14;
    on_each_device(|device, rng| {
        let model = [(); COUNT].map(|()| Param::new(Tensor::randn([SIZE], rng)));
        let (mut optimizer, mut scaler) =
            (optim::AdamW::new(&model, 0.1), optim::LossScaler::new(device));
        let mut step = |is_scaled: bool| {
            let loss = Tensor::stack(&model.each_ref().map(Param::value), 0).sin().sum(..);
            let gradients = if is_scaled { scaler.backward(&loss) } else { loss.backward() };
            device.sync().unwrap();
            let (before, mut updating) = (device.stats().plans_built, 0);
            let growth = peak_growth(device, || {
                updating = dispatches(device, || optimizer.step(&gradients))
            });
            (updating, growth, device.stats().plans_built - before)
        };
        let [_, (plain, ..)] = [false; 2].map(&mut step);
        let [.., (scaled, growth, plans)] = [true; 3].map(&mut step);
        assert_eq!((scaled, plans), (plain, 0), "on {device}");
        assert!(growth < 4 * SIZE as u64, "{growth} bytes on {device}");

        let weakest =
            device.is_gpu().then(|| GpuOptions::new().webgpu_limits(true).open().unwrap());
        // The amax of seven at a time, their maximum, and what that has no bindings left for.
        let (device, extra) = weakest.as_ref().map_or((device, 2), |weakest| (weakest, 5));
        let model = [(); COUNT].map(|()| Param::new(Tensor::randn([SIZE], &rng.on(device))));
        let loss = || Tensor::stack(&model.each_ref().map(Param::value), 0).sin().sum(..);
        let mut scaler = optim::LossScaler::new(device);
        // A scaler computes the loss even if the program drops it, so both sides keep it.
        let mut check = || {
            let scaled = || Some(loss()).map(|loss| (scaler.backward(&loss), loss));
            (dispatches(device, scaled), device.stats().plans_built)
        };
        let [_, (_, plans), (scaled, later_plans)] = [(); 3].map(|()| check());
        assert_eq!(plans, later_plans, "on {device}");
        let plain = || Some(loss()).map(|loss| (loss.backward(), loss));
        assert_eq!(scaled, dispatches(device, plain) + extra, "on {device}");
    });
}
