//! Attention on tensor cores of other shapes and subgroups than the adapter's own.

use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};
use wgpu::naga::{Barrier, Expression, Handle, Statement, TypeInner};

use super::{Params, TensorCore, Variant, passes_self_test};
use crate::backend::gpu::Gpu;
use crate::backend::gpu::kernels::tensor_cores::testing::{other_cores, simulated, with_subgroups};
use crate::backend::gpu::kernels::testing::open_with_tensor_cores;
use crate::backend::gpu::runtime::{Encoder, MmaShape, TensorCores, naga_patches};
use crate::backend::gpu::shader::Shader;
use crate::ir::AttentionPass;
use crate::{AttentionOptions, DType, Device, Generator, Precision, Tensor, with_precision};

/// Otherwise every other test would pass, on the plain kernels.
#[test]
fn tensor_cores_pass_their_self_test() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    assert!(passes_self_test(&mut Encoder::new(&gpu), cores).unwrap());
}

#[test]
fn a_kernel_that_misjudges_its_subgroups_fails_the_self_test() {
    let Some((gpu, own)) = open_with_tensor_cores() else { return };
    // With too few threads, half the positions have no subgroup.
    let half = own.min_subgroup / 2;
    let cores = with_subgroups(simulated(own, MmaShape::f16(4, 8, 8), [4, 4]), 4, half);
    assert!(!passes_self_test(&mut Encoder::new(&gpu), cores).unwrap());
}

/// The output and the three gradients. Scores are far enough apart that row maxima move.
fn results(device: &Device, dtype: DType, size: usize) -> [Vec<f64>; 4] {
    let (cpu, options) = (&Device::cpu(), AttentionOptions::new().causal(true).first_query(30));
    let rng = Generator::new(0, cpu);
    let shapes = [[1, 2, 70, size], [1, 1, 100, size], [1, 1, 100, size - 4], [1, 2, 70, size - 4]];
    let [q, k, v, grad] = shapes.map(|shape| {
        // Exact in f16, so that the scores are too.
        let values = (Tensor::randn(shape, &rng) * 16).round() / 8;
        values.to_dtype(dtype).to_device(device).requires_grad()
    });
    let output =
        with_precision(Precision::Fast, || q.scaled_dot_product_attention(&k, &v, &options));
    let grads = (&output * grad.detach()).sum(..).backward();
    [&output, &grads[&q], &grads[&k], &grads[&v]]
        .map(|own| own.detach().to_device(cpu).to_dtype(DType::F64).to_vec().unwrap())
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
        let expected = results(&Device::cpu(), DType::F64, size);
        // It stays open, as the library's own devices do.
        let device = Box::leak(Box::new(Device::new(Gpu(gpu))));
        let (actual, profile) = device.profile(|| results(device, DType::F32, size));
        assert_eq!(device.as_gpu().0.state.lock().self_tests.get("attention"), Some(&true));
        assert!(profile.wgsl().contains("fn add_d_scores"), "{cores:?} went unused");
        for (part, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let largest = expected.iter().fold(0.0, |most, x| x.abs().max(most));
            for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                let is_close = (actual - expected).abs() < 2e-3 * largest;
                assert!(is_close, "{cores:?}: {at} of part {part} is {actual}, not {expected}");
            }
        }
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
        let variant = Variant { pass: AttentionPass::Forward, has_mask: false, dtype: DType::F16 };
        let source = TensorCore { variant, cores, blocks: 2 }.source();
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
