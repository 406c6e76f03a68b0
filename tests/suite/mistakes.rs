//! A programmer's mistake panics at the caller's line, and names the op and the shapes.
//! The op table has each op's own mistakes.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tapegrad::autograd::{grad, jvp, vmap};
use tapegrad::data::Batcher;
use tapegrad::prelude::*;
use tapegrad::{PanicKind, nn, optim};

use crate::support::*;

#[test]
fn modules_and_reads() {
    let cpu = &Device::cpu();
    let (x, ffn) = (Tensor::ones([4], cpu), nn::SwiGlu::new(3, 5, &Generator::new(0, cpu)));
    refuses("linear: input [4] does not fit weight [5, 3]", || ffn.forward(&x));
    let norm = nn::LayerNorm::new(3, cpu);
    refuses("LayerNorm: input [4] is not [.., 3]", || norm.forward(&x));
    refuses("Param::set: cannot replace", || ffn.up.weight.set(&x));
    refuses("item: needs one element", || x.item::<f32>());
    refuses("to_vec: cannot read f32 as u8", || x.to_vec::<u8>());
    refuses("requires_grad: only floats", || x.gt(0).requires_grad());
}

#[test]
fn devices() {
    let x = Tensor::ones([2], &Device::cpu());
    for gpu in &both()[1..] {
        refuses("mul: the devices differ", || &x * x.to_device(gpu));
        refuses("f64 is for the CPU only", || Tensor::from_slice(&[1.0], [1], gpu));
        refuses("to_device: f64 is for the CPU only", || x.to_dtype(DType::F64).to_device(gpu));
        refuses("to_dtype: f64 is for the CPU only", || x.to_device(gpu).to_dtype(DType::F64));
        refuses("cat: the devices differ", || Tensor::cat(&[&x, &x.to_device(gpu)], 0));
        refuses("gather: the devices differ", || x.gather(0, &Tensor::full([1], 0, gpu)));
        refuses("dropout: the generator is on", || x.dropout(0.5, &Generator::new(0, gpu)));
        assert_eq!(read(&(x.to_device(gpu) + 1)), [2.0; 2]);
    }
}

#[test]
fn gradients_and_optimizers() {
    let x = Tensor::ones([2], &Device::cpu());
    let (marked, param) = (x.requires_grad(), Param::new(&x));
    let loss = marked.exp().sum(..);
    let grads = loss.backward();
    refuses("released the values that exp at tests", || loss.backward());
    refuses("needs one element", || marked.backward());
    refuses("has no history", || no_grad(|| marked.sum(..)).backward());
    refuses("that requires_grad() returns", || grads[&x].clone());
    refuses("does not depend on Param(", || grads[&param].clone());
    refuses("must return one element, not shape [2]", || grad(Tensor::exp)(&x));
    refuses("does not match the point", || jvp(Tensor::exp)(&x, &loss));
    refuses("a value for each example", || vmap(|x: &Tensor| x * x.item::<f32>().unwrap())(&x));
    refuses("use autograd::grad there", || grad(|x: &Tensor| x.requires_grad())(&x));
    refuses("lr must be finite", || optim::Sgd::new(&param, f64::NAN));
    refuses("betas must be in [0, 1)", || optim::AdamW::new(&param, 0.1).betas(0.9, 1.0));
    refuses("no parameter of this optimizer", || optim::Sgd::new(&param, 0.1).step(&grads));
}

fn payload_of<T>(mistake: impl FnOnce() -> T) -> Box<dyn Any + Send> {
    catch_unwind(AssertUnwindSafe(mistake)).err().expect("a panic")
}

fn kind_of<T>(mistake: impl FnOnce() -> T) -> Option<PanicKind> {
    PanicKind::of(&*payload_of(mistake))
}

#[test]
fn each_has_its_kind() {
    let x = Tensor::ones([2, 3], &Device::cpu());
    assert_eq!(kind_of(|| &x + x.t()), Some(PanicKind::Shape));
    assert_eq!(kind_of(|| x.to_vec::<u8>()), Some(PanicKind::DType));
    assert_eq!(kind_of(|| x.sum(2)), Some(PanicKind::Index));
    assert_eq!(kind_of(|| x.slice(s![5])), Some(PanicKind::Index));
    assert_eq!(kind_of(|| nn::Lora::new(0)), Some(PanicKind::Value));
    assert_eq!(kind_of(|| vmap(|x: &Tensor| x.nonzero().unwrap())(&x)), Some(PanicKind::Usage));
    assert_eq!(kind_of(|| x.backward()), Some(PanicKind::Shape));
    assert_eq!(kind_of(|| x.sum(..).backward()), Some(PanicKind::Usage));
    assert_eq!(kind_of(|| Param::new(&x).set(x.t())), Some(PanicKind::Shape));
    assert_eq!(kind_of(|| jvp(Tensor::exp)(&x, &in_f64(&x))), Some(PanicKind::DType));
    for gpu in &both()[1..] {
        assert_eq!(kind_of(|| Param::new(&x).set(x.to_device(gpu))), Some(PanicKind::Device));
        assert_eq!(kind_of(|| &x * x.to_device(gpu)), Some(PanicKind::Device));
    }
    let mut batches = Batcher::new(2, 1, move |_| x.sum(2));
    assert_eq!(kind_of(|| batches.next_batch()), Some(PanicKind::Index));
}

#[test]
fn a_payload_is_still_a_string() {
    let formatted = payload_of(|| Tensor::ones([2], &Device::cpu()).sum(1));
    assert_eq!(
        formatted.downcast_ref::<String>().unwrap(),
        "sum: axis 1 is out of range for shape [2]"
    );
    assert_eq!(PanicKind::of(&formatted), Some(PanicKind::Index), "the box serves too");
    let literal = payload_of(|| nn::Lora::new(0));
    assert_eq!(literal.downcast_ref(), Some(&"Lora: the rank must be at least 1"));
}

#[test]
fn another_panic_has_no_kind() {
    let payload = payload_of(|| Tensor::ones([2], &Device::cpu()).sum(1));
    let message = payload.downcast_ref::<String>().unwrap().clone();
    drop(payload);
    assert_eq!(kind_of(|| panic!("{message}")), None);
    assert_eq!(kind_of(|| panic!("a bug")), None);
    assert_eq!(kind_of(|| std::panic::panic_any(7)), None);
}
