//! Adds an op whose forward and backward passes are WGSL kernels, and checks it. It needs a GPU
//! adapter, though a software one will do.
//!
//!     cargo run --release --example custom_kernel

use tapegrad::autograd::{CustomOp, grad, gradcheck, vmap};
use tapegrad::prelude::*;
use tapegrad::wgsl::{Launch, Shader};

const MAX_THREADS: usize = 1 << 20;

fn squareplus(b: f64) -> tapegrad::Result<CustomOp> {
    let shader = Shader::new("squareplus.wgsl", include_str!("squareplus.wgsl"))?;
    let [forward, backward] =
        ["forward", "backward"].map(|name| shader.kernel(name).uniform("b", b));
    let run = |launch: Launch, x: &Tensor| {
        let launch = launch.input("x", x).output("result", x.shape(), DType::F32);
        let [result] = launch.threads([x.numel().min(MAX_THREADS)]).run();
        result
    };
    Ok(CustomOp::new("squareplus", move |x| run(forward.clone(), x))
        .backward(move |x, _y, grad| run(backward.clone().input("grad", grad), x))
        // The kernels work element by element, so one more axis is nothing to them.
        .takes_batches(true))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::auto()?;
    let device = if device.is_gpu() { device } else { Device::gpu()? };
    println!("device {device}");
    let op = squareplus(4.0)?;
    let x = 3 * Tensor::randn([8, 25], &Generator::new(0, &device));

    let plain = |x: &Tensor| (x + (x.square() + 4).sqrt()) / 2;
    let distance = |a: Tensor, b: Tensor| (a - b).abs().max(..).item::<f32>();
    println!("values differ from plain ops' by {:.1e}", distance(op.apply(&x), plain(&x))?);

    let per_example = vmap(grad(|x| op.apply(x).square().sum(..)));
    let expected = grad(|x| plain(x).square().sum(..))(&x);
    println!("gradients under vmap differ by {:.1e}", distance(per_example(&x), expected)?);

    gradcheck(|t| op.apply(&t[0]), &[x])?;
    println!("gradcheck passed");
    Ok(())
}
