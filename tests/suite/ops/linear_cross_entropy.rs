//! The output head that is fused with its loss, against the plain composition in f64. The op table
//! has its higher derivatives and `vmap`.

use tapegrad::autograd::capture;
use tapegrad::nn::{self, CrossEntropyLoss, Reduction};
use tapegrad::prelude::*;

use crate::support::*;

/// The rows, the weight, the bias and the classes' weights.
type Inputs = [Tensor; 4];
type Options = fn(CrossEntropyLoss, &Tensor) -> CrossEntropyLoss;

const MEAN: Options = |loss, _| loss;
const EACH: Options = |loss, _| loss.reduction(Reduction::None);
const WEIGHTED: Options = |loss, weights| loss.weight(weights);

/// Every third label is ignored.
fn sample([rows, width, classes]: [usize; 3], device: &Device) -> (Inputs, Tensor) {
    let rng = Generator::new(0, &Device::cpu());
    let [hidden, weight, bias] =
        [&[rows, width][..], &[classes, width], &[classes]].map(|shape| Tensor::randn(shape, &rng));
    let inputs = [hidden, weight * 0.3, bias, Tensor::rand([classes], &rng) * 50 + 1];
    let label = |row| if row % 3 == 1 { -100 } else { (classes - 1 - row * 7 % classes) as i32 };
    let labels = Tensor::from_slice(&Vec::from_iter((0..rows).map(label)), [rows], device);
    (inputs.map(|input| input.to_device(device)), labels)
}

/// The loss, and the gradients of its square, which differ from row to row.
fn results(inputs: Inputs, loss: impl Fn(&Inputs) -> Tensor) -> Vec<Tensor> {
    let inputs = inputs.map(|input| input.requires_grad());
    let loss = loss(&inputs);
    let gradients = loss.square().sum(..).backward();
    [loss].into_iter().chain(inputs.iter().filter_map(|x| gradients.get(x).cloned())).collect()
}

fn check(sizes: [usize; 3], options: Options, precision: Precision, device: &Device) {
    let (inputs, labels) = sample(sizes, device);
    let expected = results(inputs.each_ref().map(in_f64), |[hidden, weight, bias, classes]| {
        let logits = hidden.linear(weight, Some(bias));
        options(CrossEntropyLoss::new(), classes)
            .forward(&logits, &labels.to_device(logits.device()))
    });
    let actual = results(inputs, |[hidden, weight, bias, classes]| {
        let loss = options(CrossEntropyLoss::new(), classes);
        with_precision(precision, || loss.forward_linear(hidden, weight, Some(bias), &labels))
    });
    assert_eq!(actual.len(), expected.len());
    let tolerance = if precision == Precision::Mixed { 3e-3 } else { 3e-6 };
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_eq!(actual.dtype(), DType::F32);
        assert_close(actual, expected, tolerance, &format!("result {index} at {precision:?}"));
    }
}

#[test]
fn every_option_is_honoured() {
    let others: [Options; 5] = [
        |loss, _| loss.reduction(Reduction::Sum),
        |loss, _| loss.reduction(Reduction::BatchMean),
        |loss, _| loss.label_smoothing(0.2),
        |loss, weights| loss.weight(weights).label_smoothing(0.2),
        |loss, weights| loss.weight(weights).label_smoothing(0.2).reduction(Reduction::None),
    ];
    for device in both() {
        for options in [MEAN, EACH, WEIGHTED].into_iter().chain(others) {
            check([11, 8, 70], options, Precision::F32, &device);
            check([11, 8, 70], options, Precision::Mixed, &device);
        }
    }
}

#[test]
fn halves_are_padded_on_every_device() {
    both().iter().for_each(|device| check([11, 8, 70], MEAN, Precision::Mixed, device));
}

#[test]
fn chunks_add_up() {
    for device in both() {
        // 384 rows and then 136.
        check([520, 4, 16_390], MEAN, Precision::F32, &device);
        check([520, 4, 16_390], EACH, Precision::F32, &device);
    }
}

#[test]
fn small_probabilities_survive_in_halves() {
    for device in both() {
        let (hidden, labels) =
            (Tensor::ones([1, 1], &device), Tensor::from_slice(&[0], [1], &device));
        let weight = vector(&[0.0, -18.0], &device).unsqueeze(1).requires_grad();
        let loss = with_precision(Precision::Mixed, || {
            nn::linear_cross_entropy(&hidden.to_dtype(DType::F16), &weight, None, &labels)
        });
        // By itself it would round to 0 in f16.
        assert_values(&loss.backward()[&weight].select(0, 1), &[(-18.0f64).exp()], 1e-3);
    }
}

#[test]
fn mixed_precision_leaves_bf16_its_range() {
    let brain = |values| vector(values, &Device::cpu()).to_dtype(DType::BF16).unsqueeze(1);
    let (hidden, weight) = (brain(&[131_072.0]), brain(&[0.0, 1.0]));
    let labels = Tensor::from_slice(&[0], [1], hidden.device());
    let loss = with_precision(Precision::Mixed, || {
        nn::linear_cross_entropy(&hidden, &weight, None, &labels)
    });
    assert_eq!((loss.dtype(), doubles(&loss)), (DType::BF16, vec![131_072.0]));
}

#[test]
fn a_batch_with_no_labels_has_no_gradient() {
    for device in both() {
        let ([hidden, weight, ..], labels) = sample([5, 4, 6], &device);
        let weight = weight.requires_grad();
        let loss = nn::linear_cross_entropy(&hidden, &weight, None, &labels.full_like(-100));
        assert_eq!(read(&loss.backward()[&weight]), [0.0; 24]);
        assert!(read(&loss)[0].is_nan());
    }
}

#[test]
fn a_language_model_keeps_its_adapter_and_shows_its_logits() {
    let config = r#"{"model_type": "gpt2", "vocab_size": 11, "n_embd": 8, "n_layer": 1, "n_head": 2,
        "tie_word_embeddings": false}"#;
    let rng = Generator::new(0, &Device::cpu());
    let model = nn::CausalLm::from_config(config, &rng).unwrap();
    nn::Lora::new(2).attach(&model, &rng);
    model.eval();
    let adapters = nn::Lora::adapters(&model);
    adapters.values().for_each(|param| nn::init::normal(param, 0.0, 0.5, &rng));
    let tokens = Tensor::from_slice(&[1, 5, 10, 0, 3, 3, 7, 2], [2, 4], rng.device());

    let (plain, seen) = capture(&model, || model.loss(&tokens));
    assert_eq!(seen["lm_head.output"][0].shape(), [2, 3, 11]);
    let fused = model.loss(&tokens);
    assert_close(&fused, &plain, 3e-6, "the loss");
    let [actual, expected] = [fused, plain].map(|loss| loss.backward());
    assert!(adapters.contains_key("lm_head.lora_B.weight"));
    adapters
        .iter()
        .for_each(|(name, param)| assert_close(&actual[param], &expected[param], 1e-5, name));
}
