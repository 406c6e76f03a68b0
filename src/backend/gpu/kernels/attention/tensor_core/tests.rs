//! Attention on tensor cores of other shapes and subgroups than the adapter's own.

use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};
use wgpu::naga::{Barrier, Expression, Handle, Statement, TypeInner};

use super::{Params, Route, TensorCore, Variant};
use crate::backend::gpu::Gpu;
use crate::backend::gpu::kernels::tensor_cores::testing::{other_cores, simulated, with_subgroups};
use crate::backend::gpu::kernels::testing::open_with_tensor_cores;
use crate::backend::gpu::runtime::{Context, Encoder, MmaShape, TensorCores, naga_patches};
use crate::backend::gpu::shader::Shader;
use crate::ir::AttentionPass;
use crate::{AttentionOptions, DType, Device, Generator, Precision, Tensor, s, with_precision};

/// Otherwise every other test would pass, on the plain kernels.
#[test]
fn tensor_cores_pass_their_self_test() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    for is_split in [false, true] {
        assert!(Route { cores, is_split }.passes_self_test(&mut Encoder::new(&gpu)).unwrap());
    }
}

#[test]
fn a_kernel_that_misjudges_its_subgroups_fails_the_self_test() {
    let Some((gpu, own)) = open_with_tensor_cores() else { return };
    // With too few threads, half the positions have no subgroup.
    let half = own.min_subgroup / 2;
    let cores = with_subgroups(simulated(own, MmaShape::f16(4, 8, 8), [4, 4]), 4, half);
    assert!(!Route { cores, is_split: false }.passes_self_test(&mut Encoder::new(&gpu)).unwrap());
}

/// The output and the three gradients. Scores are far enough apart that row maxima move. In the second example,
/// the last rows of the output's gradient are `spread` times smaller.
fn results(
    device: &Device,
    (dtype, precision): (DType, Precision),
    size: usize,
    spread: f64,
) -> [Tensor; 4] {
    let (cpu, options) = (&Device::cpu(), AttentionOptions::new().causal(true).first_query(30));
    let options = options.dropout(0.25, &Generator::new(1, device));
    let rng = Generator::new(0, cpu);
    let shapes = [[2, 2, 70, size], [2, 1, 100, size], [2, 1, 100, size - 4], [2, 2, 70, size - 4]];
    let [q, k, v, grad] = shapes.map(|shape| match Tensor::randn(shape, &rng) {
        // Exact in f16, so that the scores are too.
        values if precision.may_round() => (values * 16).round() / 8,
        values => values,
    });
    let grad = grad.slice_assign(s![1, .., 50..], grad.slice(s![1, .., 50..]) / spread);
    let [q, k, v, grad] =
        [q, k, v, grad].map(|own| own.to_dtype(dtype).to_device(device).requires_grad());
    let output = with_precision(precision, || q.scaled_dot_product_attention(&k, &v, &options));
    let grads = (&output * grad.detach()).sum(..).backward();
    [&output, &grads[&q], &grads[&k], &grads[&v]]
        .map(|own| own.detach().to_device(cpu).to_dtype(DType::F64))
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64, context: &str) {
    let [error, largest] =
        [actual - expected, expected.clone()].map(|own| own.abs().max(..).item::<f64>().unwrap());
    assert!(error < tolerance * largest, "{context}: off by {error} of {largest}");
}

/// It stays open, as the library's own devices do.
fn device_of(gpu: Context) -> &'static Device {
    Box::leak(Box::new(Device::new(Gpu(gpu))))
}

/// Rows of the gradient that f16 cannot hold beside the others must keep their accuracy too.
#[test]
fn split_operands_and_bf16_agree_with_f64_row_by_row() {
    let Some((mut gpu, cores)) = open_with_tensor_cores() else { return };
    let size = if gpu.capabilities.is_software { 1 } else { 4 } * cores.shape.block();
    // So that small problems take the split route, even in software.
    (gpu.capabilities.is_software, gpu.capabilities.multiprocessors) = (false, 1);
    let device = device_of(gpu);
    for (dtype, precision, tolerance) in
        [(DType::F32, Precision::F32, 2e-6), (DType::BF16, Precision::MixedBf16, 2e-2)]
    {
        for spread in [1.0, 2f64.powi(20), 2f64.powi(60)] {
            let expected = results(&Device::cpu(), (DType::F64, precision), size, spread);
            let (actual, profile) =
                device.profile(|| results(device, (dtype, precision), size, spread));
            assert!(
                profile.wgsl().contains("fn add_d_scores"),
                "{dtype} went past the tensor cores"
            );
            let context = format!("{dtype} with a spread of {spread}");
            actual.iter().zip(&expected).for_each(|(a, b)| assert_close(a, b, tolerance, &context));
            let [a, b] = [&actual[1], &expected[1]].map(|dq| dq.slice(s![1, .., 50..]));
            assert_close(&a, &b, tolerance, &format!("the small rows of {context}"));
        }
    }
}

#[test]
fn other_fragments_and_subgroup_sizes_agree_with_f64() {
    let Some((_, own)) = open_with_tensor_cores() else { return };
    // Its rows are so few that even lavapipe's subgroups have threads to spare.
    let mirrored = simulated(own, MmaShape::f16(4, 16, 8), [4, 16]);
    for cores in other_cores(own).into_iter().chain([mirrored]) {
        let (mut gpu, _) = open_with_tensor_cores().unwrap();
        gpu.capabilities.tensor_cores = Some(cores);
        // Software takes seconds to compile each block of each shader.
        let blocks = if gpu.capabilities.is_software { 1 } else { 3 };
        if gpu.capabilities.is_software {
            gpu.state.lock().self_tests.insert("attention", true);
        }
        let size = blocks * cores.shape.block();
        let (expected, device) =
            (results(&Device::cpu(), (DType::F64, Precision::Fast), size, 1.0), device_of(gpu));
        let (actual, profile) =
            device.profile(|| results(device, (DType::F32, Precision::Fast), size, 1.0));
        assert_eq!(device.as_gpu().0.state.lock().self_tests.get("attention"), Some(&true));
        assert!(profile.wgsl().contains("fn add_d_scores"), "{cores:?} went unused");
        actual
            .iter()
            .zip(&expected)
            .for_each(|(a, b)| assert_close(a, b, 2e-3, &format!("{cores:?}")));
    }
}

/// No driver need list the shape, since no pipeline is made.
#[test]
fn patched_modules_have_their_real_fragments_and_whole_barriers() {
    let Some((gpu, own)) = open_with_tensor_cores() else { return };
    for [m, n, k] in [[16, 16, 16], [8, 16, 16], [8, 8, 16], [16, 8, 16], [16, 8, 8]] {
        let cores = with_subgroups(
            TensorCores { shape: MmaShape::f16(m, n, k), is_in_lockstep: false, ..own },
            16,
            32,
        );
        let variant = Variant::plain(AttentionPass::Forward, DType::F16);
        let source = TensorCore {
            variant,
            route: Route { cores, is_split: false },
            blocks: 2,
            is_loss_scaled: true,
        }
        .source();
        let wgsl = source.with_params::<Params>().render();
        let module = naga_patches::patched(&wgsl, 0).unwrap();
        let checks = wgpu::ShaderRuntimeChecks::checked();
        // SAFETY: it has every check.
        let create = || unsafe { gpu.device.core.create_module(None, module.clone(), checks) };
        gpu.device.guarded(create).unwrap();

        let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
        let (info, mut products) = (validator.validate(&module).unwrap(), 0);
        for (handle, function) in module.functions.iter() {
            let size = |operand: Handle<Expression>| match *info[handle][operand]
                .ty
                .inner_with(&module.types)
            {
                TypeInner::CooperativeMatrix { rows, columns, .. } => {
                    [rows as usize, columns as usize]
                }
                _ => panic!("an operand is a fragment"),
            };
            for (_, expression) in function.expressions.iter() {
                if let Expression::CooperativeMultiplyAdd { a, b, c } = *expression {
                    assert_eq!([a, b, c].map(size), [[m, k], [k, n], [m, n]]);
                    products += 1;
                }
            }
        }
        assert!(products > 0);
        let statements = module.functions.iter().flat_map(|(_, own)| own.body.iter());
        let barriers = Vec::from_iter(statements.filter_map(|statement| match *statement {
            Statement::ControlBarrier(barrier) => Some(barrier),
            _ => None,
        }));
        assert_eq!(barriers, [Barrier::SUB_GROUP | Barrier::WORK_GROUP]);
        assert_eq!(wgsl.matches("subgroupBarrier").count(), 1);
    }
}
