//! A programmer's mistake panics at the caller's line, and names the op and the shapes.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use tapegrad::autograd::{grad, jvp, vmap};
use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::support::*;

thread_local! {
    static LAST_PANIC: Cell<Option<(String, String)>> = const { Cell::new(None) };
}

/// The message, and the file and line that the panic blames.
fn panic_of<T>(mistake: impl FnOnce() -> T) -> (String, String) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let default = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            let place = info.location().map(|at| format!("{}:{}:", at.file(), at.line()));
            LAST_PANIC.set(info.payload_as_str().map(String::from).zip(place));
            default(info);
        }));
    });
    assert!(catch_unwind(AssertUnwindSafe(mistake)).is_err(), "no panic");
    LAST_PANIC.take().unwrap()
}

#[track_caller]
fn refuses<T>(expected: &str, mistake: impl FnOnce() -> T) {
    let here = format!("{}:{}:", file!(), std::panic::Location::caller().line());
    let (message, place) = panic_of(mistake);
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(place == here || message.contains(&here), "{message:?} blames {place}, not {here}");
}

#[test]
fn shapes_and_axes() {
    let cpu = &Device::cpu();
    let (x, y) = (Tensor::ones([2, 3], cpu), Tensor::ones([4], cpu));
    refuses("add: shapes [2, 3] and [4] do not broadcast", || &x + &y);
    refuses("swiglu: shapes [2, 3] and [4]", || x.swiglu(&y));
    refuses("where_: shapes [4] and [2, 3]", || y.gt(0).where_(&x, 0));
    refuses("matmul: cannot multiply shapes [2, 3] and [2, 3]", || x.matmul(&x));
    refuses("matmul: cannot multiply shapes [] and [4]", || y.sum(..).matmul(&y));
    refuses("linear: input [4] does not fit weight [2, 3]", || y.linear(&x, None));
    refuses("linear: bias [4] does not fit weight [2, 3]", || x.linear(&x, Some(&y)));
    refuses("rms_norm: input [2, 3] does not fit weight [4]", || x.rms_norm(&y, 0.1));
    refuses("sum: axis 2 is out of range for shape [2, 3]", || x.sum(2));
    refuses("mean: axes [1, -1] repeat an axis", || x.mean([1, -1]));
    refuses("softmax: axis -3 is out of range", || x.softmax(-3));
    refuses("max: axes [0] of shape [0] hold no values", || y.narrow(0, 0, 0).max(..));
    refuses("reshape: cannot turn shape [2, 3] into [4, -1]", || x.reshape([4, -1]));
    refuses("reshape: cannot turn shape [2, 3] into [-1, -1]", || x.reshape([-1, -1]));
    refuses("expand: cannot broadcast shape [2, 3] to [4, 3]", || x.expand([4, 3]));
    refuses("permute: [0, 0] must name each axis", || x.permute([0, 0]));
    refuses("slice: position 2 is out of range for axis 0", || x.slice(s![2]));
    refuses("slice: the step must be positive", || x.slice(s![..;0]));
    refuses("narrow: 2 positions from 3 do not fit", || y.narrow(0, 3, 2));
    refuses("from_slice: 1 values do not fill shape [2]", || Tensor::from_slice(&[1], [2], cpu));
    refuses("too many elements", || Tensor::zeros([1 << 40, 1 << 40], cpu));
    refuses("item: needs one element", || x.item::<f32>());
    refuses("mse_loss: shapes [4] and [4, 1] differ", || nn::mse_loss(&y, &y.unsqueeze(1)));
    let (labels, ffn) = (y.to_dtype(DType::I32), nn::SwiGlu::new(3, 5, &Generator::new(0, cpu)));
    refuses("logits [2, 3] do not fit labels [4]", || nn::cross_entropy(&x, &labels));
    refuses("linear: input [4] does not fit weight [5, 3]", || ffn.forward(&y));
    refuses("Param::set: cannot replace", || ffn.up.weight.set(&y));
}

#[test]
fn dtypes_and_devices() {
    let x = Tensor::ones([2], &Device::cpu());
    let (bytes, wide) = (x.to_dtype(DType::U8), x.to_dtype(DType::F64));
    refuses("add: u8 cannot hold 300", || &bytes + 300);
    refuses("mean: needs floats, not u8", || bytes.mean(..));
    refuses("sub: needs numbers, not bool", || x.gt(0) - x.gt(1));
    refuses("where_: the condition comes first", || x.where_(1, 0));
    refuses("matmul: the dtypes differ", || x.matmul(&wide));
    refuses("to_vec: cannot read u8 as f32", || bytes.to_vec::<f32>());
    refuses("requires_grad: only floats", || bytes.requires_grad());
    refuses("labels must be integers", || nn::cross_entropy(&x, &x.sum(..)));
    for gpu in &both()[1..] {
        refuses("mul: the devices differ", || &x * x.to_device(gpu));
        refuses("f64 is for the CPU only", || Tensor::from_slice(&[1.0], [1], gpu));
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
    refuses("does not depend on this tensor", || grads[&param].clone());
    refuses("must return one element, not shape [2]", || grad(Tensor::exp)(&x));
    refuses("does not match the point", || jvp(Tensor::exp)(&x, &loss));
    refuses("a value for each example", || vmap(|x| x * x.item::<f32>().unwrap())(&x));
    refuses("use autograd::grad there", || grad(|x| x.requires_grad())(&x));
    refuses("lr must be finite", || optim::Sgd::new(&param, f64::NAN));
    refuses("betas must be in [0, 1)", || optim::AdamW::new(&param, 0.1).betas(0.9, 1.0));
    refuses("no parameter of this optimizer", || optim::Sgd::new(&param, 0.1).step(&grads));
}
