//! Parameters, buffers, and Python's modules as Rust's.

use std::path::PathBuf;

use tapegrad::models::{
    CausalLm, ImageClassifier, MaskedLm, SentenceEncoder, TextClassifier, TokenClassifier,
};
use tapegrad::nn::{self, Lora, init};
use tapegrad::{Buffer, DType, Device, Module, ModuleExt, Param, Tensor, Visitor};

use crate::argument::{Configure, Sizes, arguments, mismatch};
use crate::callback::Callback;
use crate::failure::{Failure, type_error};
use crate::handle::{Held, Rng, Stored, hold};

/// A module whose code is in Rust. The package writes most layers itself, so that their attributes
/// can be changed.
#[derive(Clone, Module)]
#[allow(clippy::large_enum_variant, reason = "each is made once, behind an Arc")]
pub enum Native {
    /// One that has, or may get, an adapter.
    Linear(nn::Linear),
    AdaptiveLogSoftmax(nn::AdaptiveLogSoftmaxWithLoss),
    CausalLm(CausalLm),
    MaskedLm(MaskedLm),
    TextClassifier(TextClassifier),
    TokenClassifier(TokenClassifier),
    SentenceEncoder(SentenceEncoder),
    ImageClassifier(ImageClassifier),
}

pub fn other_kind() -> Failure {
    type_error("this kind of model has no such method")
}

#[derive(Clone, Module)]
pub enum Part {
    Param(Param),
    Buffer(Buffer),
    Native(Box<Native>),
}

/// What a Python module holds at this moment, by path.
#[derive(Clone)]
pub struct Parts(pub Vec<(String, Part)>);

impl Module for Parts {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.iter().for_each(|(path, part)| visitor.field(path, part));
    }
}

arguments! {
    Part: "Tensor | Object", |object| match Stored::convert(object) {
        Ok(Stored::Param(param)) => Ok(Part::Param(param)),
        Ok(Stored::Buffer(buffer)) => Ok(Part::Buffer(buffer)),
        Ok(Stored::Tensor(_)) => Err(mismatch()),
        Err(_) => Ok(Part::Native(Box::new(Held::<Native>::convert(object)?.clone()))),
    };
    Parts: "Sequence[tuple[str, Tensor | Object]]", |object| Vec::convert(object).map(Parts);
}

functions! { PRIMITIVES:
    fn new_parameter(initial: Tensor) -> Param { Param::new(initial) }
    fn new_buffer(initial: Tensor) -> Buffer { Buffer::new(initial) }

    fn set_value(target: Stored, value: Tensor) -> () {
        match target {
            Stored::Param(param) => param.set(value),
            Stored::Buffer(buffer) => buffer.set(value),
            Stored::Tensor(_) => return Err(type_error("only a parameter or a buffer can be set")),
        }
    }

    fn set_frozen(module: Parts, is_frozen: bool) -> () {
        if is_frozen { module.freeze() } else { module.unfreeze() }
    }
    fn set_training(module: Parts, is_training: bool) -> () {
        if is_training { module.train() } else { module.eval() }
    }
    fn move_module(module: Parts, device: Device) -> () { module.move_to(&device)? }
    fn cast_module(module: Parts, dtype: DType) -> () { module.cast_to(dtype) }
    fn summary(module: Parts) -> String { module.summary() }
    fn named_parameters(module: Held<Native>) -> Vec<(String, Param)> { module.named_parameters() }
    fn named_buffers(module: Held<Native>) -> Vec<(String, Buffer)> { module.named_buffers() }
    fn deep_copy(module: Held<Native>) -> Held<Native> { hold(module.deep_copy()) }

    fn orthogonal(like: Tensor, gain: f64, generator: Rng) -> Tensor {
        let param = Param::new(like.detach());
        init::orthogonal(&param, gain, &generator.on(like.device()));
        param.value().detach()
    }

    fn trunc_normal(
        like: Tensor, mean: f64, std: f64, low: f64, high: f64, generator: Rng,
    ) -> Tensor {
        let param = Param::new(like.detach());
        init::trunc_normal(&param, mean, std, low, high, &generator.on(like.device()));
        param.value().detach()
    }

    fn new_linear(weight: Param, bias: Option<Param>) -> Held<Native> {
        hold(Native::Linear(nn::Linear::from_parts(weight, bias)))
    }

    fn new_adaptive_softmax(
        inputs: usize, classes: usize, cutoffs: Sizes, div_value: f64, head_bias: bool,
        device: Device, generator: Rng,
    ) -> Held<Native> {
        let rng = generator.on(&device);
        let layer = nn::AdaptiveLogSoftmaxWithLoss::new(
            inputs, classes, &cutoffs.0, div_value, head_bias, &rng,
        );
        hold(Native::AdaptiveLogSoftmax(layer))
    }

    fn adaptive_softmax_loss(
        module: Held<Native>, input: Tensor, target: Tensor,
    ) -> (Tensor, Tensor) {
        let Native::AdaptiveLogSoftmax(layer) = &*module else { return Err(other_kind()) };
        layer.forward(&input, &target)?
    }

    /// Of a module that takes one tensor.
    fn forward(module: Held<Native>, input: Tensor) -> Tensor {
        match &*module {
            Native::Linear(layer) => layer.forward(&input),
            Native::AdaptiveLogSoftmax(layer) => layer.log_prob(&input),
            Native::ImageClassifier(model) => model.forward(&input),
            _ => return Err(other_kind()),
        }
    }

    fn attach_lora(
        module: Parts, rank: usize, alpha: Option<f64>, dropout: f64, is_target: Option<Callback>,
        generator: Rng,
    ) -> () {
        let lora = Lora::new(rank).dropout(dropout).given(alpha, Lora::alpha);
        let lora = lora.given(is_target, |lora, picks| {
            lora.targets(move |path| picks.call((path.to_string(),)))
        });
        lora.attach(&module, &generator.on(&Device::cpu()))
    }

    fn merge_lora(module: Parts) -> () { Lora::merge(&module) }
    fn save_peft(module: Parts, folder: PathBuf) -> () { Lora::save_peft(&module, folder)? }
    fn load_peft(module: Parts, folder: PathBuf, generator: Rng) -> () {
        Lora::load_peft(&module, folder, &generator.on(&Device::cpu()))?
    }
}
