//! Layers against PyTorch's, and what can be done with any module.

use std::collections::BTreeMap;

use tapegrad::nn::{self, RnnOptions, Sequential, init};
use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, ConvOptions, PoolOptions, io};

use crate::ops::table::upstream;
use crate::support::*;

/// The cases of `scripts/layer_fixtures.py`, on one device.
pub struct Cases {
    known: BTreeMap<String, Tensor>,
    pub rng: Generator,
}

impl Cases {
    pub fn on(device: &Device) -> Self {
        Self { known: fixture("layers", device), rng: Generator::new(0, device) }
    }

    fn under(&self, prefix: String) -> impl Iterator<Item = (&str, &Tensor)> {
        self.known.iter().filter_map(move |(key, x)| Some((key.strip_prefix(&prefix)?, x)))
    }

    /// Loads PyTorch's state by name, and compares the outputs, the gradients and the buffers.
    pub fn check<M: Module>(
        &self,
        case: &str,
        layer: M,
        call: impl Fn(&M, &Tensor) -> Vec<Tensor>,
    ) -> M {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        io::save(&path, self.under(format!("{case}/before/"))).unwrap();
        layer.load_safetensors(&path).unwrap();
        let expect = |actual: &Tensor, part: &str| {
            let key = format!("{case}/{part}");
            assert_close(actual, &self.known[&key], 1e-5, &key);
        };
        let x = self.known[&format!("{case}/x")].requires_grad();
        let output =
            Tensor::cat(&Vec::from_iter(call(&layer, &x).iter().map(|y| y.flatten(0, -1))), 0);
        let grads = (&output * upstream(&output)).sum(..).backward();
        expect(&output, "output");
        expect(&grads[&x], "grad");
        for (name, param) in layer.named_parameters() {
            match self.known.contains_key(&format!("{case}/grad/{name}")) {
                true => expect(&grads[&param], &format!("grad/{name}")),
                false => assert!(grads.get(&param).is_none(), "{case}: {name}"),
            }
        }
        layer.save_safetensors(&path).unwrap();
        let saved = io::load(&path, self.rng.device()).unwrap();
        for (name, _) in self.under(format!("{case}/after/")) {
            expect(&saved[name], &format!("after/{name}"));
        }
        layer
    }

    pub fn check_layer<L: nn::Layer>(&self, case: &str, layer: L) -> L {
        self.check(case, layer, |layer, x| vec![layer.forward(x)])
    }
}

pub fn train_twice_then_evaluate(norm: &impl nn::Layer, x: &Tensor) -> Vec<Tensor> {
    let trained = [norm.forward(x), norm.forward(&(x * 2 + 1))];
    norm.eval();
    trained.into_iter().chain([norm.forward(x)]).collect()
}

#[test]
fn embeddings_and_norms_are_pytorchs() {
    for device in both() {
        let cases @ Cases { rng, .. } = &Cases::on(&device);
        let ids = Tensor::from_slice(&[4, 2, 4, 0], [2, 2], &device);
        let embedding = nn::Embedding::new(5, 3, rng).padding_idx(2);
        assert_eq!(read(&embedding.weight.value())[6..9], [0.0; 3]);
        let embedding = cases.check("embedding", embedding, |m, x| vec![m.forward(&ids) * x]);
        assert_fails(embedding.forward(&(&ids - 1)).to_vec::<f32>(), "index -1 is out of range");

        cases.check_layer("layer_norm", nn::LayerNorm::new(5, &device));
        cases.check_layer("group_norm", nn::GroupNorm::new(2, 6, &device).eps(1e-2));
        let norm = || nn::BatchNorm::new(3, &device);
        cases.check("batch_norm", norm(), train_twice_then_evaluate);
        cases.check("batch_norm_equal", norm().eps(1e-2).momentum(None), train_twice_then_evaluate);
    }
}

#[test]
fn layers_with_parts_left_out_are_pytorchs() {
    for device in &both() {
        let cases @ Cases { rng, .. } = &Cases::on(device);
        let norms = Sequential::new()
            .then(nn::LayerNorm::new(5, device).elementwise_affine(false))
            .then(nn::RmsNorm::new(5, device).eps(0.1).elementwise_affine(false))
            .then(nn::GroupNorm::new(2, 4, device).affine(false))
            .then(nn::GroupNorm::new(2, 4, device).affine(true).bias(false))
            .then(nn::BatchNorm::new(4, device).bias(false));
        _ = cases.check("bare_norms", norms, |m, x| m.iter().map(|norm| norm.forward(x)).collect());
        let norm = || nn::BatchNorm::new(3, device);
        cases.check("batch_norm_bare", norm().affine(false), train_twice_then_evaluate);
        let untracked = norm().track_running_stats(false);
        cases.check("batch_norm_untracked", untracked, train_twice_then_evaluate);
        let block = nn::TransformerEncoderLayer::new(8, 2, 12, rng).dropout(0.0).bias(false);
        let attention = cases.check_layer("encoder_without_biases", block).self_attn;
        assert_eq!(attention.in_proj_weight().unwrap().shape(), [24, 8]);
        assert!(attention.in_proj_bias().is_none());
    }
}

#[test]
fn the_options_of_losses_are_pytorchs() {
    for device in &both() {
        let (weight, labels) =
            (vector(&[1.0, 3.0, 2.0], device), Tensor::from_indices(&[2, 0, 1, 1], device));
        let each = nn::Reduction::None;
        Cases::on(device).check("loss_options", (), |(), x| {
            let binary = nn::BceLoss::new().weight(&weight).reduction(each);
            vec![
                nn::NllLoss::new().weight(&weight).ignore_index(0).forward(x, &labels),
                nn::NllLoss::new().reduction(each).forward(x, &labels),
                binary.forward(&x.sigmoid(), &x.cos().square()),
            ]
        });
    }
}

#[test]
fn certain_probabilities_have_finite_losses_and_gradients() {
    for device in &both() {
        let input = vector(&[0.0, 0.0, 1.0, 1.0], device).requires_grad();
        let each = nn::BceLoss::new().reduction(nn::Reduction::None);
        let losses = each.forward(&input, &vector(&[0.0, 1.0, 0.0, 1.0], device));
        assert_eq!(read(&losses), [0.0, 100.0, 100.0, 0.0]);
        assert_eq!(read(&losses.sum(..).backward()[&input]), [1.0, 0.0, 0.0, -1.0]);
    }
}

#[test]
fn a_sequential_gives_its_layers_by_place() {
    let rng = &Generator::new(0, &Device::cpu());
    let (first, x) = (nn::Linear::new(3, 4, rng), Tensor::randn([2, 3], rng));
    let model = Sequential::new().then(first.clone()).then(Activation::Tanh);
    let model = model.then(nn::Linear::new(4, 2, rng));
    assert_eq!(read(&model[1].forward(&model[0].forward(&x))), read(&first.forward(&x).tanh()));
    model[0].freeze();
    let is_frozen = |place| model.get::<nn::Linear>(place).map(|layer| layer.weight.is_frozen());
    assert_eq!([0, 1, 2, 3].map(is_frozen), [Some(true), None, Some(false), None]);
    assert_eq!((model.len(), model.is_empty(), Sequential::new().is_empty()), (3, false, true));
    refuses("place 3 is not among 3 layers", || model[3].forward(&x));
}

#[test]
fn convolutions_and_pooling_are_pytorchs() {
    for device in both() {
        let cases @ Cases { rng, .. } = &Cases::on(&device);
        let (plain, grouped) = (&ConvOptions::new(), &ConvOptions::new().stride(2).groups(2));
        cases.check_layer("conv1d", nn::Conv1d::new(4, 6, 3, grouped, rng));
        cases.check_layer("conv3d", nn::Conv3d::new(2, 3, [1, 2, 3], plain, rng).bias(false));
        cases.check_layer("conv_transpose1d", nn::ConvTranspose1d::new(4, 6, 3, grouped, rng));
        cases.check_layer("conv_transpose2d", nn::ConvTranspose2d::new(2, 3, 2, plain, rng));
        let pools = Sequential::new().then(nn::MaxPool1d::new(2)).then(nn::AvgPool1d::new(2));
        _ = cases.check_layer("pool1d", pools.then(nn::AdaptiveAvgPool1d::new(2)));
        let cnn = Sequential::new()
            .then(nn::Conv2d::new(2, 3, 3, &ConvOptions::new().padding(1), rng))
            .then(Activation::Relu)
            .then(nn::MaxPool2d::new(2))
            .then(nn::AvgPool2d::new(PoolOptions::new(2).stride(1)))
            .then_fn(Tensor::tanh)
            .then(nn::AdaptiveAvgPool2d::new([1, 2]))
            .then(nn::Flatten::new())
            .then(nn::Linear::new(6, 2, rng));
        _ = cases.check_layer("cnn", cnn);
    }
}

#[test]
fn attention_layers_are_pytorchs() {
    for device in both() {
        let cases @ Cases { rng, .. } = &Cases::on(&device);
        let count = |end: i32| Tensor::arange(0, end, 1, &device);
        let causal = AttentionOptions::new().causal(true);
        let padded = causal.clone().key_padding_mask(&count(5).ge(5 - count(3).unsqueeze(1)));
        let attention = nn::MultiheadAttention::new(8, 2, rng);
        cases.check("self_attention", attention, |m, x| vec![m.forward(x, x, x, &padded)]);
        cases.check(
            "cross_attention",
            nn::MultiheadAttention::new(6, 2, rng).batch_first(true),
            |m, x| {
                vec![m.forward(&x.narrow(1, 0, 3), &x.sin(), &(x * 2), &AttentionOptions::new())]
            },
        );
        let block = || nn::TransformerEncoderLayer::new(8, 2, 12, rng);
        let evaluating = block();
        evaluating.eval();
        cases.check_layer("encoder", evaluating);
        let decoder = block().dropout(0.0).activation(Activation::Gelu).layer_norm_eps(1e-2);
        let decoder = decoder.batch_first(true).norm_first(true);
        cases.check("decoder", decoder, |m, x| vec![m.forward(x, &causal)]);
    }
}

#[test]
fn recurrent_layers_are_pytorchs() {
    for device in both() {
        let cases @ Cases { rng, .. } = &Cases::on(&device);
        let plain = &RnnOptions::new();
        let deep = &RnnOptions::new().num_layers(2).bidirectional(true).batch_first(true);
        let of_lstm = |(y, (hidden, cell))| vec![y, hidden, cell];
        cases.check("lstm", nn::Lstm::new(3, 4, plain, rng), |m, x| of_lstm(m.forward(x, None)));
        cases.check("lstm_deep", nn::Lstm::new(3, 3, deep, rng), |m, x| {
            of_lstm(m.forward(x, Some(&(x.sin(), x.cos()))))
        });
        let of_gru = |(y, hidden)| vec![y, hidden];
        cases.check("gru", nn::Gru::new(3, 4, plain, rng), |m, x| of_gru(m.forward(x, None)));
        cases.check("gru_deep", nn::Gru::new(3, 3, deep, rng), |m, x| {
            of_gru(m.forward(x, Some(&x.sin())))
        });
    }
}

#[test]
fn mistaken_inputs_are_blamed_on_the_caller() {
    let rng = &Generator::new(0, &Device::cpu());
    let (device, x, options) =
        (rng.device(), &Tensor::randn([1, 3], rng), &AttentionOptions::new());
    let model = Sequential::new().then(nn::Linear::new(4, 4, rng));
    let (gru, attention) =
        (nn::Gru::new(3, 2, &RnnOptions::new(), rng), nn::MultiheadAttention::new(3, 1, rng));
    refuses("input [1, 3] does not fit weight [4, 4]", || model.forward(x));
    refuses("more than one value a channel", || nn::BatchNorm::new(3, device).forward(x));
    refuses("input [1, 3] is not [batch, 4, ..]", || nn::GroupNorm::new(2, 4, device).forward(x));
    let bare = nn::RmsNorm::new(4, device).elementwise_affine(false);
    refuses("RmsNorm: input [1, 3] is not [.., 4]", || bare.forward(x));
    refuses("cannot bring back what was left out", || bare.elementwise_affine(true));
    refuses("the state is", || gru.forward(x, Some(x)));
    refuses("is not a sequence of 3 features", || gru.forward(&x.t(), None));
    refuses("are not all [positions, batch", || attention.forward(x, &x.unsqueeze(0), x, options));
    refuses("does not divide into 3 heads", || nn::MultiheadAttention::new(8, 3, rng));
    refuses("must be integers", || nn::Embedding::new(4, 2, rng).forward(x));
}

#[test]
fn a_faulted_batch_leaves_the_running_statistics() {
    for device in both() {
        let (norm, x) = (nn::BatchNorm::new(2, &device), Tensor::ones([4, 2], &device));
        let faulted = x.index_select(0, &(Tensor::arange(0, 4, 1, &device) + 1));
        assert_fails(norm.forward(&faulted).to_vec::<f32>(), "out of range");
        assert_eq!(read(&norm.running_mean.as_ref().unwrap().value()), [0.0; 2]);
    }
}

#[test]
fn a_batch_too_large_for_the_device_leaves_the_running_statistics() {
    let Some(device) = weakest_gpu() else { return };
    let (norm, rng) = (nn::BatchNorm::new(2, &device).momentum(None), Generator::new(0, &device));
    let train = |value: f32| _ = norm.forward(&Tensor::full([4, 2], value, &device));
    train(1.0);
    device.sync().unwrap();
    // The second builds on the first before either has run.
    let too_large = Tensor::randn([1 << 25, 2], &rng).cumsum(0);
    (0..2).for_each(|_| _ = norm.forward(&too_large));
    assert_fails(device.sync(), "limit");
    assert_eq!(read(&norm.running_mean.as_ref().unwrap().value()), [1.0; 2]);
    train(3.0);
    assert_eq!(read(&norm.running_mean.as_ref().unwrap().value()), [2.0; 2]);
}

#[test]
fn a_clone_shares_its_mode_and_a_given_table_keeps_its_padding() {
    let (rng, ones) = (&Generator::new(0, &Device::cpu()), Tensor::ones([9, 2], &Device::cpu()));
    let part = nn::Dropout::new(0.5, rng);
    let model = Sequential::new().then(part.clone());
    part.eval();
    assert_eq!(read(&model.forward(&ones)), [1.0; 18]);
    assert_eq!(all_values(&nn::Embedding::from_weight(Param::new(ones)).padding_idx(1)), [1.0; 18]);
}

fn mixed_model(rng: &Generator) -> (nn::Embedding, Sequential) {
    let embedding = nn::Embedding::new(4, 3, rng);
    let head = nn::Linear::from_parts(embedding.weight.clone(), None);
    let body = Sequential::new().then(nn::BatchNorm::new(3, rng.device()));
    (embedding, body.then(nn::Dropout::new(0.5, rng)).then(head))
}

#[test]
fn a_deep_copy_has_its_own_values_and_mode_and_keeps_its_ties() {
    let rng = &Generator::new(0, &Device::cpu());
    let (model, x) = (mixed_model(rng), Tensor::randn([50, 3], rng));
    let (copy, before) = (model.deep_copy(), all_values(&model));
    copy.eval();
    let evaluated = read(&copy.1.forward(&x));
    assert_ne!(read(&model.1.forward(&x)), read(&model.1.forward(&x)));
    assert_eq!(read(&copy.1.forward(&x)), evaluated);
    copy.0.weight.set(copy.0.weight.value().zeros_like());
    assert_eq!((read(&copy.1.forward(&x)), all_values(&model)), (vec![0.0; 200], before));

    let shared = std::sync::Arc::new(model);
    refuses("the copy would share it", || shared.deep_copy());
}

#[test]
fn a_module_moves_to_another_device_and_dtype() {
    for device in both() {
        let rng = &Generator::new(0, &Device::cpu());
        let (model, x) = (mixed_model(rng), Tensor::randn([5, 3], rng));
        model.eval();
        let expected = model.1.forward(&x);
        model.move_to(&device).unwrap();
        assert_close(&model.1.forward(&x.to_device(&device)), &expected, 1e-6, "moved");
        model.cast_to(DType::BF16);
        let x = x.to_device(&device).to_dtype(DType::BF16);
        assert_close(&model.1.forward(&x), &expected, 2e-2, "converted");
        model.train();
        assert_eq!(model.1.forward(&x).dtype(), DType::BF16);
    }
}

#[test]
fn a_summary_lists_each_value_once() {
    let model = mixed_model(&Generator::new(0, &Device::cpu()));
    model.0.freeze();
    let expected = "\
        name                     layer      shape   dtype  values\n\
        0.weight                 Embedding  [4, 3]  f32        12  frozen, tied to 1.2.weight\n\
        1.0.weight               BatchNorm  [3]     f32         3\n\
        1.0.bias                 BatchNorm  [3]     f32         3\n\
        1.0.running_mean         BatchNorm  [3]     f32         3  buffer\n\
        1.0.running_var          BatchNorm  [3]     f32         3  buffer\n\
        1.0.num_batches_tracked  BatchNorm  []      i64         1  buffer\n\
        6 trainable, 12 frozen, 7 in buffers; 0.0 MiB\n\
        1 tied, and counted once. A clone shares its parameters, as in vec![layer; n]; deep_copy does not";
    assert_eq!(model.summary(), expected);
}

#[test]
fn initialisers_have_their_spreads() {
    let rng = &Generator::new(0, &Device::cpu());
    let param = &Param::new(Tensor::zeros([60, 20, 5], rng.device()));
    let expect = |mean: f64, variance: f64, is_uniform: bool| {
        let centred = param.value() - mean;
        assert_values(&centred.square().mean(..), &[variance], 0.06);
        let widest = doubles(&centred.abs().max(..))[0];
        assert_eq!(widest <= (3.0 * variance).sqrt() * (1.0 + 1e-6), is_uniform);
    };
    init::uniform(param, 1.0, 4.0, rng);
    expect(2.5, 0.75, true);
    init::normal(param, 1.0, 2.0, rng);
    expect(1.0, 4.0, false);
    init::xavier_uniform(param, 2.0, rng);
    expect(0.0, 8.0 / 400.0, true);
    init::xavier_normal(param, 2.0, rng);
    expect(0.0, 8.0 / 400.0, false);
    init::kaiming_uniform(param, 5f64.sqrt(), rng);
    expect(0.0, 1.0 / 300.0, true);
    init::kaiming_normal(param, 0.0, rng);
    expect(0.0, 2.0 / 100.0, false);
    for shape in [[5, 9], [9, 5]] {
        let param = Param::new(Tensor::zeros(shape, rng.device()));
        init::orthogonal(&param, 3.0, rng);
        let wide = if shape[0] == 5 { param.value() } else { param.value().t() };
        assert_close(
            &wide.matmul(&wide.t()),
            &(Tensor::eye(5, rng.device()) * 9),
            1e-6,
            "orthogonal",
        );
    }
}

#[test]
fn impossible_targets_add_nothing_to_a_divergence() {
    for device in both() {
        let input = vector(&[0.0, 0.25], &device).log().requires_grad();
        let loss = nn::kl_div(&input, &vector(&[0.0, 1.0], &device));
        assert_values(&loss, &[2f64.ln()], 1e-6);
        assert_eq!(read(&loss.backward()[&input]), [0.0, -0.5]);
    }
}
