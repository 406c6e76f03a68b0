//! Transforms over a module's parameters, substitution, captured activations, and buffers.

use tapegrad::autograd::{Weights, capture, checkpoint, expose, grad, hessian, vmap, with_weights};
use tapegrad::prelude::*;
use tapegrad::{BackwardOptions, Buffer, nn, optim};

use crate::support::*;

#[derive(Module)]
struct Model {
    first: nn::Linear,
    rest: [Box<nn::Linear>; 1],
}

impl Model {
    fn new(rng: &Generator) -> Self {
        let first = nn::Linear::new(4, 5, rng).activation(Activation::Gelu);
        Self { first, rest: [Box::new(nn::Linear::new(5, 3, rng))] }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        self.rest[0].forward(&expose(self, "squashed", self.first.forward(x).tanh()))
    }
}

#[test]
fn per_sample_gradients_are_those_of_a_loop() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let (model, x, labels) =
            (Model::new(&rng), Tensor::randn([6, 4], &rng), Tensor::randint(0, 3, [6], &rng));
        let loss = |x: &Tensor, label: &Tensor| nn::cross_entropy(&model.forward(x), label);
        let gradient = |(x, label): &(Tensor, Tensor)| {
            grad(|weights| with_weights(weights, || loss(x, label)))(&Weights::of(&model))
        };
        let batched = vmap(gradient)(&(x.clone(), labels.clone()));
        for example in 0..6 {
            let grads = loss(&x.slice(s![example]), &labels.slice(s![example])).backward();
            for (name, param) in model.named_parameters() {
                assert_close(&batched[&param].slice(s![example]), &grads[&param], 1e-5, &name);
            }
        }
    }
}

#[test]
fn meta_gradients_flow_through_inner_steps() {
    for device in both() {
        // Two steps of rate 0.25 on w² take w to w / 4, so the outer loss w² has the slope w / 8.
        let weight = Param::new(vector(&[4.0], &device));
        let loss = |weights: &Weights| with_weights(weights, || weight.value().square());
        let step =
            |weights: Weights, _| weights.zip_leaves(&grad(loss)(&weights), |w, g| w - 0.25 * g);
        let adapted = (0..2).fold(Weights::of(&weight), step);
        assert_eq!(read(&loss(&adapted).backward()[&weight]), [0.5]);

        let meta = grad(|start: &Weights| loss(&(0..2).fold(start.clone(), step)));
        optim::Sgd::new(&weight, 2.0).step(&meta(&Weights::of(&weight)).into());
        assert_eq!(read(&weight.value()), [3.0]);
    }
}

#[test]
fn a_tied_parameter_is_one_variable_and_an_ensemble_is_a_batch() {
    let [tied, other] = [2.0, 3.0].map(|value| Param::new(vector(&[value], &Device::cpu())));
    let model = (tied.clone(), other.clone(), tied.clone());
    let product = |weights: &Weights| {
        with_weights(weights, || model.0.value() * model.1.value() * model.2.value())
    };
    let (weights, second) = (Weights::of(&model), hessian(product)(&Weights::of(&model)));
    assert_eq!(Vec::from_iter(weights.iter().map(|(name, _)| name)), ["0", "1"]);
    assert_eq!([read(&second[&tied][&tied]), read(&second[&tied][&other])], [[6.0], [4.0]]);
    let ensemble = weights.map_leaves(|w| Tensor::stack(&[w, &(w * 2)], 0));
    assert_eq!(read(&vmap(product)(&ensemble)), [12.0, 96.0]);
    refuses(r#"does not fit "0""#, || with_weights(&ensemble, || ()));
    let forgetful = |_: &Weights| tied.value().square();
    refuses("inside with_weights", || grad(forgetful)(&weights));
    refuses("inside with_weights", || vmap(forgetful)(&ensemble));
    let linear = hessian(|weights| with_weights(weights, || tied.value() * 2))(&weights);
    assert_eq!(read(&linear[&tied][&tied]), [0.0]);
    refuses("does not fit", || Gradients::from(ensemble.clone()));
    refuses("is not a parameter of the module", || Weights::of(&tied)[&other].clone());
}

#[test]
fn substitutes_hold_for_their_scope_and_thread_alone() {
    let [a, b] = [1.0, 2.0].map(|value| Param::new(vector(&[value], &Device::cpu())));
    let seen = || [&a, &b].map(|param| read(&param.value())[0]);
    let mut inner = Weights::of(&b);
    inner[&b] = b.value() * 100;
    with_weights(&Weights::of(&(&a, &b)).map_leaves(|w| w * 10), || {
        assert_eq!(with_weights(&inner, seen), [10.0, 200.0]);
        assert!(caught(|| with_weights(&inner, || panic!())).is_err());
        assert_eq!(seen(), [10.0, 20.0]);
        assert_eq!(std::thread::scope(|scope| scope.spawn(seen).join().unwrap()), [1.0, 2.0]);
    });
    assert_eq!(seen(), [1.0, 2.0]);
}

#[test]
fn activations_are_captured_by_path_with_their_history() {
    let rng = Generator::new(0, &Device::cpu());
    let (model, stranger, x) = ([Model::new(&rng)], Model::new(&rng), Tensor::randn([2, 4], &rng));
    let run =
        || checkpoint(|| model[0].forward(&x) + model[0].forward(&-&x) + stranger.forward(&x));
    let ((output, inner), found) = capture(&model, || capture(&model[0].first, run));
    assert_eq!(Vec::from_iter(found.keys()), ["0.first.output", "0.rest.0.output", "0.squashed"]);
    assert_eq!((inner["output"].len(), inner.len()), (2, 1));
    assert_close(
        &found["0.first.output"][1],
        &model[0].first.forward(&-&x),
        0.0,
        "the second call",
    );

    let grads = output.sum(..).backward_with(&BackwardOptions::new().including(&found));
    let expected = model[0].rest[0].weight.value().sum(0).expand([2, 5]);
    assert_close(&grads[&found["0.squashed"][0]], &expected, 1e-6, "its gradient");

    let batched = vmap(|x| capture(&model, || model[0].forward(x)).1)(&x);
    assert_close(&batched["0.squashed"][0], &found["0.squashed"][0], 1e-6, "under vmap");
}

#[test]
fn capture_sees_through_pointers_and_refuses_to_guess() {
    #[derive(Module)]
    struct Unit;

    let x = Tensor::ones([1], &Device::cpu());
    let model = (Box::new(nn::RmsNorm::new(1, x.device())), Unit, Unit);
    assert!(capture(&model, || expose(&&model.0, "x", x.clone())).1.contains_key("0.x"));
    refuses("give it a field", || capture(&model, || expose(&model.2, "x", x.clone())));
}

#[test]
fn a_buffer_is_saved_and_loaded_but_not_trained() {
    let cpu = &Device::cpu();
    let make = || (Param::new(Tensor::ones([2], cpu)), Buffer::new(Tensor::zeros([2], cpu)));
    let (model, loaded, folder) = (make(), make(), tempfile::tempdir().unwrap());
    model.1.set(model.0.value() * 3);
    assert!(!model.1.value().is_tracked() && model.parameters().len() == 1);
    let buffers = model.named_buffers().into_iter().map(|(name, own)| (name, read(&own.value())));
    assert_eq!(Vec::from_iter(buffers), [("1".into(), vec![3.0; 2])]);
    model.save_safetensors(folder.path().join("model")).unwrap();
    loaded.load_safetensors(folder.path().join("model")).unwrap();
    assert_eq!(read(&loaded.1.value()), [3.0; 2]);
    refuses("Buffer::set: cannot replace", || model.1.set(Tensor::ones([3], cpu)));
}
