//! What must work, or fail clearly, in a browser. Each result is compared with the CPU's or a known one.

use tapegrad::autograd::{grad, gradcheck, hessian, jvp, vmap};
use tapegrad::data::Batcher;
use tapegrad::io::{self, Checkpoint};
use tapegrad::prelude::*;
use tapegrad::solvers::{KrylovOptions, OdeOptions, conjugate_gradient, odeint};
use tapegrad::{Error, GpuOptions, linalg, nn, optim, wgsl};
use wasm_bindgen::prelude::*;

use crate::infinities::*;
use crate::support::*;

macro_rules! checks {
    ($($check:ident),+ $(,)?) => { &[$((stringify!($check), $check)),+] };
}

pub const CHECKS: &[(&str, fn())] = checks![
    a_blocking_read_names_its_twin,
    a_refused_sync_loses_no_fault,
    what_must_wait_is_a_fault_on_the_gpu_and_works_on_the_cpu,
    files_are_refused_with_advice,
    training_resumes_from_bytes_on_the_same_bits,
    a_count_too_large_for_a_usize_is_refused,
    mixed_precision_skips_an_overflow,
    transforms_nest,
    lbfgs_converges,
    a_users_kernel_runs,
    doctors_checks_pass,
    results_that_overflow_compare_and_convert_as_ieee_754_says,
    the_extremes_of_equal_values_are_that_value,
    halves_store_infinity_and_nan_and_leave_their_neighbours_alone,
    masked_logits_have_no_weight,
    a_large_matmul_is_right,
    freed_buffers_outlast_the_work_that_uses_them,
    a_dropped_submission_is_an_error,
];

fn gpu() -> Device {
    Device::gpu().unwrap()
}

fn a_blocking_read_names_its_twin() {
    let x = vector(&[3.0], &gpu()).square();
    let (weight, mask) = (Param::new(x.clone()), x.gt(0));
    assert_fails(x.to_vec::<f32>(), "use to_vec_async");
    assert_fails(x.item::<f32>(), "use item_async");
    assert_fails(x.nonzero(), "use nonzero_async");
    assert_fails(x.masked_select(&mask), "use masked_select_async");
    assert_fails(gpu().sync(), "use sync_async");
    assert_fails(io::to_bytes([("x", &x)]), "use to_bytes_async");
    assert_fails([&weight].to_safetensors_bytes(), "use to_safetensors_bytes_async");
    assert_fails(Checkpoint::new().module("weight", &weight).to_bytes(), "use to_bytes_async");
    assert_fails(optim::Lbfgs::new(&weight, 1.0).step(|| weight.value().sum(..)), "use step_async");
    assert_fails(x.to_device(&Device::cpu()).to_vec::<f32>(), "to_vec_async");
    assert_fails(gradcheck(|x| x[0].exp(), std::slice::from_ref(&x)), "on the CPU");
    assert!(x.to_string().contains("to_vec_async"), "{x}");
    assert_eq!((read(&x), read(&weight.value())), (vec![9.0], vec![9.0]));
    assert_eq!(vector(&[3.0], &Device::cpu()).square().item::<f32>().unwrap(), 9.0);
    wait(gpu().sync_async()).unwrap();
}

fn a_refused_sync_loses_no_fault() {
    let x = vector(&[1.0, 2.0], &gpu());
    let _held = x.index_select(0, &(x.argmax(0).reshape([1]) + 5));
    assert!(matches!(gpu().sync(), Err(Error::WouldBlock { .. })));
    assert_fails(wait(gpu().sync_async()), "index 6 is out of range");
    wait(gpu().sync_async()).unwrap();
}

fn what_must_wait_is_a_fault_on_the_gpu_and_works_on_the_cpu() {
    let doubled = |device: &Device| {
        let x = Tensor::ones([70], device);
        [
            linalg::eigvalsh(&(2 * x.diag_embed())),
            conjugate_gradient(|x: &Tensor, (): &()| x / 2, &x, &(), &KrylovOptions::new()),
            odeint(|_, y: &Tensor| y * 2f64.ln(), &x, &[0.0, 1.0], &OdeOptions::new()).select(0, 1),
        ]
    };
    for (on_gpu, on_cpu) in doubled(&gpu()).into_iter().zip(doubled(&Device::cpu())) {
        assert_values(&on_cpu, &[2.0; 70], 1e-4);
        assert_fails(wait(async move { on_gpu.to_vec_async::<f32>().await }), "browser");
    }
    _ = wait(gpu().sync_async());
}

fn files_are_refused_with_advice() {
    let model = nn::LayerNorm::new(2, &Device::cpu());
    assert_fails(model.save_safetensors("weights"), "a browser has no files");
    assert_fails(model.load_safetensors("weights"), "a browser has no files");
    assert_fails(io::load_npy("x.npy", &gpu()), "a browser has no files");
}

/// The losses of `steps` more steps of a run, and its checkpoint after them.
fn train(device: &Device, checkpoint: Option<&[u8]>, steps: usize) -> (Vec<f64>, Vec<u8>) {
    let mut rng = Generator::new(0, device);
    let (model, x) = (nn::SwiGlu::new(8, 16, &rng), Tensor::randn([40, 8], &rng));
    let mut optimizer = optim::AdamW::new(&model, 1e-2);
    let load = move |batch: &tapegrad::data::Batch| {
        let indices = Vec::from_iter(batch.indices.iter().map(|&index| index as i64));
        x.index_select(0, &Tensor::from_slice(&indices, [indices.len()], x.device()))
    };
    let mut batches = Batcher::new(40, 8, load).shuffle(1);
    macro_rules! state {
        () => {
            (Checkpoint::new().module("model", &model).part("optimizer", &mut optimizer))
                .part("batches", &mut batches)
                .part("rng", &mut rng)
        };
    }
    checkpoint.into_iter().for_each(|bytes| state!().load_bytes(bytes).unwrap());
    let mut losses = Vec::new();
    for x in batches.by_ref().take(steps) {
        let loss = nn::mse_loss(&model.forward(&x), &x.sin());
        optimizer.step(&loss.backward());
        losses.extend(doubles(&loss));
    }
    (losses, wait(state!().to_bytes_async()).unwrap())
}

fn training_resumes_from_bytes_on_the_same_bits() {
    let (losses, whole) = train(&gpu(), None, 12);
    assert_near(&losses, &train(&Device::cpu(), None, 12).0, 1e-5, "the losses");
    let (_, halfway) = train(&gpu(), None, 7);
    assert!(train(&gpu(), Some(&halfway), 5).1 == whole);
}

fn a_count_too_large_for_a_usize_is_refused() {
    let saved = |mut count: u64| Checkpoint::new().part("tokens", &mut count).to_bytes().unwrap();
    let mut tokens = 0usize;
    let mut load =
        |bytes: Vec<u8>| Checkpoint::new().part("tokens", &mut tokens).load_bytes(&bytes);
    load(saved(4_000_000_000)).unwrap();
    assert_fails(load(saved(5_000_000_000)), "tokens is 5000000000, which a usize cannot hold");
    assert_eq!(tokens, 4_000_000_000);
}

fn mixed_precision_skips_an_overflow() {
    let [on_cpu, on_gpu] = [Device::cpu(), gpu()].map(|device| {
        let rng = Generator::new(0, &device);
        let (model, x) = (nn::Linear::new(8, 4, &rng), Tensor::randn([16, 8], &rng));
        let (mut optimizer, mut scaler) =
            (optim::Sgd::new(&model, 0.1), optim::LossScaler::new(&device));
        let mut step = |factor: f64| {
            let loss = with_precision(Precision::Mixed, || model.forward(&x).square().mean(..));
            optimizer.step(&scaler.backward(&(loss * factor)));
            all_values(&model)
        };
        let (first, overflowed) = (step(0.01), step(1e6));
        assert_eq!(overflowed, first);
        let last = step(0.01);
        assert_ne!(last, first);
        last
    });
    assert_near(&on_gpu, &on_cpu, 1e-4, "the weights");
}

fn transforms_nest() {
    let x = vector(&[1.0, 2.0], &gpu());
    let cubes = |x: &Tensor| (x * x * x).sum(..);
    assert_values(&hessian(cubes)(&x), &[6.0, 0.0, 0.0, 12.0], 1e-6);
    assert_values(&vmap(grad(cubes))(&x), &[3.0, 12.0], 1e-6);
    assert_values(&jvp(grad(cubes))(&x, &x).1, &[6.0, 24.0], 1e-6);
}

fn lbfgs_converges() {
    let x = Param::new(Tensor::zeros([3], &gpu()));
    let own = x.clone();
    let loss = move || (own.value().exp() - 2).square().sum(..);
    let mut optimizer = optim::Lbfgs::new(&x, 1.0);
    wait(async move { optimizer.step_async(loss).await }).unwrap();
    assert_values(&x.value(), &[2f64.ln(); 3], 1e-4);
}

fn a_users_kernel_runs() {
    const DOUBLE: &str = "
        @group(0) @binding(0) var<storage, read> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(2)
        fn double(@builtin(global_invocation_id) id: vec3u) { y[id.x] = 2.0 * x[id.x]; }";
    let shader = wgsl::Shader::new("double", DOUBLE).unwrap();
    let x = vector(&[1.0, 2.0], &gpu());
    let [y] = shader.kernel("double").input("x", &x).output("y", [2], DType::F32).run();
    assert_eq!(read(&y), [2.0, 4.0]);
}

/// They reach the routes for large tensors, which the op table's samples do not.
fn doctors_checks_pass() {
    let checks = crate::checks::ALL.iter().filter(|check| !check.needs_tensor_cores);
    let faults = Vec::from_iter(checks.filter_map(|check| {
        let comparison = check.run(&gpu(), is_software(&gpu()), on_cpu).expect(check.name);
        Some(format!("{}: {}", check.name, comparison.fault?))
    }));
    assert!(faults.is_empty(), "{faults:#?}");
}

/// On a software adapter it takes two dispatches.
fn a_large_matmul_is_right() {
    const SIDE: usize = 1024;
    let row = Tensor::arange(0, SIDE as i64, 1, &gpu()).to_dtype(DType::F32);
    let product = row.unsqueeze(1).expand([SIDE, SIDE]).matmul(&Tensor::ones([SIDE, SIDE], &gpu()));
    let expected = Vec::from_iter((0..SIDE * SIDE).map(|at| (at / SIDE * SIDE) as f32));
    assert!(read(&product) == expected);
}

fn freed_buffers_outlast_the_work_that_uses_them() {
    let x = Tensor::ones([1 << 16], &gpu()).cumsum(0);
    // Room for so few that the pool is emptied amid the pass.
    gpu().set_memory_budget(Some(gpu().stats().live_bytes + (1 << 20)));
    let add_ranks = |x: Tensor, len| Tensor::ones([len], &gpu()).cumsum(0) + x.narrow(0, 0, len);
    let last = (1..8).map(|cut| (1 << 16) - 6000 * cut).fold(x, add_ranks).max(..);
    let values = wait(last.to_vec_async::<f32>());
    gpu().set_memory_budget(None);
    assert_eq!(values.unwrap(), [8.0 * (65_536.0 - 42_000.0)]);
}

#[wasm_bindgen(inline_js = "export function dropNextSubmission() {
    const { submit } = GPUQueue.prototype;
    GPUQueue.prototype.submit = () => { GPUQueue.prototype.submit = submit; };
}")]
extern "C" {
    #[wasm_bindgen(js_name = dropNextSubmission)]
    fn drop_next_submission();
}

/// On a device of its own, which it leaves lost.
fn a_dropped_submission_is_an_error() {
    let device = wait(async { GpuOptions::new().webgpu_limits(true).open_async().await }).unwrap();
    let x = vector(&[1.0, 2.0], &device);
    assert_eq!(read(&(&x + 1)), [2.0, 3.0]);
    drop_next_submission();
    assert_fails(wait((&x + 2).to_vec_async::<f32>()), "did not run to its end");
}
