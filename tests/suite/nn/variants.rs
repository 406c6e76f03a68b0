//! The less common layers and initialisers.

use tapegrad::nn::init::{self, Fan};
use tapegrad::nn::{self, BagMode, Sequential};
use tapegrad::{ConvOptions, PadMode, PoolOptions, linalg, prelude::*};

use super::layers::{Cases, train_twice_then_evaluate};
use crate::support::*;

#[test]
fn instance_norm_volumes_and_padding_modes_are_pytorchs() {
    for device in &both() {
        let cases @ Cases { rng, .. } = &Cases::on(device);
        let plain = nn::InstanceNorm::new(3, device);
        let norms = Sequential::new()
            .then(plain.clone().eps(1e-2).affine(true))
            .then(Activation::Tanh)
            .then(plain.clone());
        _ = cases.check_layer("instance_norm", norms);
        let flat = Tensor::ones([2, 3], device);
        refuses("needs more than one value a channel", || plain.forward(&flat));

        let volumes = Sequential::new()
            .then(nn::ConvTranspose3d::new(2, 2, 2, &ConvOptions::new().stride(2), rng))
            .then(nn::MaxPool3d::new(PoolOptions::new(2).stride(1)))
            .then(nn::AvgPool3d::new(PoolOptions::new(2).stride(1)))
            .then(nn::AdaptiveAvgPool3d::new((1, 2, 3)));
        _ = cases.check_layer("volumes", volumes);
        let options = ConvOptions::new().padding((1, 2)).padding_mode(PadMode::Replicate);
        let bytes = cases
            .check_layer("replicate_padding", nn::Conv2d::new(2, 3, 3, &options, rng))
            .to_safetensors_bytes()
            .unwrap();
        let with_zeros = nn::Conv2d::new(2, 3, 3, &ConvOptions::new().padding((1, 2)), rng);
        assert_warns("padding_mode Replicate", || with_zeros.load_safetensors_bytes(&bytes));
    }
}

#[test]
fn channel_dropout_stops_in_evaluation() {
    for device in &both() {
        let (layer, x) = (
            nn::Dropout2d::new(0.5, &Generator::new(0, device)),
            Tensor::ones([4, 25, 2, 2], device),
        );
        let totals = read(&layer.forward(&x).sum([2, 3]));
        assert!(
            totals.contains(&0.0)
                && totals.contains(&8.0)
                && totals.iter().all(|total| total % 8.0 == 0.0)
        );
        layer.eval();
        assert_eq!(read(&layer.forward(&x)), read(&x));
    }
}

#[test]
fn bags_are_pytorchs() {
    for device in &both() {
        let cases @ Cases { rng, .. } = &Cases::on(device);
        let [indices, offsets] =
            [&[4, 2, 0, 1, 2, 2][..], &[0, 3, 3, 5]].map(|own| Tensor::from_indices(own, device));
        let layers = [BagMode::Sum, BagMode::Mean, BagMode::Max]
            .map(|mode| nn::EmbeddingBag::new(5, 3, rng).mode(mode).padding_idx(2));
        let [_, mean, _] = cases.check("bags", layers, |m, x| {
            let each = m.iter().flat_map(|own| {
                [
                    own.forward_with(&indices, Some(&offsets), None),
                    own.forward(&indices.reshape([3, 2])),
                ]
            });
            [m[0].forward_with(&indices, Some(&offsets), Some(x))].into_iter().chain(each).collect()
        });
        for wrong in [&offsets + 1, offsets.flip(0), &offsets * 2] {
            assert_fails(
                mean.forward_with(&indices, Some(&wrong), None).to_vec::<f32>(),
                "the offsets do not ascend from 0",
            );
        }
        assert_fails(
            mean.forward(&(indices.unsqueeze(0) + 1)).to_vec::<f32>(),
            "index 5 is out of range",
        );
        refuses("a vector and a vector of offsets", || mean.forward(&indices));
        let (offsets, weights) = (Some(&offsets), Some(&indices.float()));
        refuses("only a sum takes weights", || mean.forward_with(&indices, offsets, weights));
    }
}

#[test]
fn weight_norm_and_spectral_norm_are_pytorchs() {
    for device in &both() {
        let (cases @ Cases { rng, .. }, plain) = (&Cases::on(device), &ConvOptions::new());
        let by_length = Sequential::new()
            .then(nn::WeightNorm::new(nn::Conv1d::new(2, 3, 3, plain, rng), 2))
            .then(nn::WeightNorm::new(nn::Linear::new(3, 2, rng), 0));
        _ = cases.check_layer("weight_norm", by_length);
        let by_spectrum = Sequential::new()
            .then(nn::SpectralNorm::new(nn::ConvTranspose1d::new(2, 3, 2, plain, rng), rng))
            .then(nn::SpectralNorm::new(nn::Linear::new(4, 2, rng), rng));
        _ = cases.check("spectral_norm", by_spectrum, train_twice_then_evaluate);

        let layer = nn::Linear::new(6, 4, rng);
        assert_close(
            &nn::WeightNorm::new(layer.clone(), 0).weight(),
            &layer.weight.value(),
            1e-6,
            "the first weight",
        );
        let (normalized, weight) =
            (nn::SpectralNorm::new(layer.clone(), rng), layer.weight.value().detach());
        assert_values(&linalg::svdvals(&normalized.weight()).max(0), &[1.0], 1e-2);
        // A weight that was zero or NaN for a step leaves the estimate as it was.
        for spoiled in [0.0, f32::NAN] {
            layer.weight.set(weight.full_like(spoiled));
            _ = normalized.forward(&weight);
        }
        layer.weight.set(&weight);
        assert_values(&linalg::svdvals(&normalized.weight()).max(0), &[1.0], 1e-2);
    }
}

#[test]
fn the_adaptive_softmax_is_pytorchs() {
    for device in &both() {
        let cases @ Cases { rng, .. } = &Cases::on(device);
        let targets = Tensor::from_indices(&[11, 0, 5, 2, 8, 9], device);
        let layer = cases.check(
            "adaptive_softmax",
            nn::AdaptiveLogSoftmaxWithLoss::new(8, 12, &[3, 5, 9], 2.0, true, rng),
            |m, x| {
                let (output, loss) = m.forward(x, &targets).unwrap();
                vec![output, loss, m.log_prob(x)]
            },
        );
        assert_fails(
            layer.forward(&Tensor::ones([6, 8], device), &(targets + 1)),
            "index 12 is out of range",
        );
        refuses("ascend", || nn::AdaptiveLogSoftmaxWithLoss::new(8, 4, &[4], 2.0, false, rng));
    }
}

#[test]
fn a_truncated_normal_has_its_moments_and_stays_within_its_bounds() {
    // The mean and the deviation of each are from `scipy.stats.truncnorm`.
    let cases = [
        ([0.0, 0.02, -2.0, 2.0], [0.0, 0.02]),
        ([1.0, 2.0, -1.0, 7.0], [1.565_572_2, 1.569_893_9]),
        ([0.0, 1.0, 8.0, f64::INFINITY], [8.121_368_1, 0.119_686_6]),
        ([0.0, 1.0, -9.0, -8.0], [-8.121_189_0, 0.118_947_6]),
    ];
    for (device, ([mean, std, low, high], [due_mean, due_std])) in
        both().iter().flat_map(|device| cases.map(|case| (device, case)))
    {
        let param = Param::new(Tensor::zeros([100_000], device));
        init::trunc_normal(&param, mean, std, low, high, &Generator::new(0, device));
        let standard = (param.value() - due_mean) / due_std;
        assert_values(
            &Tensor::stack(&[standard.mean(0) + 1, standard.std(0, 0)], 0),
            &[1.0, 1.0],
            0.012,
        );
        assert!(doubles(&param.value()).iter().all(|x| (low..=high).contains(x)));
    }
    let (param, rng) =
        (Param::new(Tensor::zeros([], &Device::cpu())), Generator::new(0, &Device::cpu()));
    refuses("holds almost none", || init::trunc_normal(&param, 0.0, 0.02, 1.0, 2.0, &rng));
}

#[test]
fn kaimings_rule_takes_either_fan() {
    let (param, rng) = (
        Param::new(Tensor::zeros([200, 50, 3], &Device::cpu())),
        Generator::new(0, &Device::cpu()),
    );
    for (fan, size) in [(Fan::In, 150.0), (Fan::Out, 600.0)] {
        for initialise in [init::kaiming_normal_with, init::kaiming_uniform_with] {
            initialise(&param, 0.0, fan, &rng);
            assert_values(&param.value().var(.., 0), &[2.0 / size], 0.03);
        }
    }
}

#[test]
fn a_weight_norm_may_span_the_whole_weight_and_stays_frozen() {
    let rng = Generator::new(0, &Device::cpu());
    let layer = nn::Linear::new(3, 2, &rng);
    nn::init::constant(&layer.weight, 2.0);
    layer.freeze();
    let normed = nn::WeightNorm::new(layer, -1);
    assert_values(&normed.weight_g.value(), &[24f64.sqrt()], 1e-6);
    assert!(normed.weight_g.shape().is_empty() && normed.weight_g.is_frozen());
}

#[test]
fn a_cluster_with_no_target_gets_no_gradient() {
    let rng = Generator::new(0, &Device::cpu());
    let layer = nn::AdaptiveLogSoftmaxWithLoss::new(8, 9, &[3, 6], 2.0, false, &rng);
    let (x, targets) = (Tensor::randn([2, 8], &rng), Tensor::from_indices(&[0, 4], rng.device()));
    let gradients = layer.forward(&x, &targets).unwrap().1.backward();
    let has_gradient =
        Vec::from_iter(layer.parameters().iter().map(|param| gradients.get(param).is_some()));
    assert_eq!(has_gradient, [true, true, true, false, false]);
}
