//! Every route on the same awkward problems, whichever the rules would choose for this adapter.

use std::io::Write;
use std::sync::Arc;

use rand::prelude::*;

use super::tensor_core::{is_trusted, read_floats};
use super::*;
use crate::backend::gpu::adapter::TensorCores;
use crate::backend::gpu::{Adapter, Gpu};
use crate::backend::{self, Input};
use crate::ir::{Func, Instruction, Op};

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| value == "1")
}

fn open() -> Option<Gpu> {
    let Some(adapter) = pollster::block_on(Adapter::all()).first() else {
        assert!(!is_set("TAPEGRAD_REQUIRE_GPU"), "no GPU adapter was found");
        _ = writeln!(std::io::stderr(), "GPU tests are NOT run: no adapter was found");
        return None;
    };
    Some(pollster::block_on(Gpu::open(adapter, false)).unwrap())
}

/// A `[2, rows, columns]` view whose surroundings hold NaN, so that a stray read shows.
struct Matrices {
    layout: Layout,
    data: Vec<f32>,
}

impl Matrices {
    fn new(
        [rows, columns]: [usize; 2],
        transposed: bool,
        margin: usize,
        scale: f32,
        rng: &mut StdRng,
    ) -> Self {
        let [outer, inner] = if transposed { [columns, rows] } else { [rows, columns] };
        let storage = Layout::dense(&[2, outer + 1, inner.next_multiple_of(4) + margin]);
        let layout = storage.slice(1, 0, outer, 1).slice(2, margin, inner, 1);
        let layout = if transposed { layout.permute(&[0, 2, 1]) } else { layout };
        let mut matrices = Self { layout, data: vec![f32::NAN; storage.count()] };
        for index in 0..2 * rows * columns {
            let at = matrices.position([
                index / columns / rows,
                index / columns % rows,
                index % columns,
            ]);
            matrices.data[at] = scale * rng.random_range(-1.0..1.0);
        }
        matrices
    }

    fn position(&self, at: [usize; 3]) -> usize {
        self.layout.offset
            + at.iter()
                .zip(&self.layout.strides)
                .map(|(&i, &stride)| i * stride as usize)
                .sum::<usize>()
    }

    fn get(&self, at: [usize; 3]) -> f64 {
        self.data[self.position(at)].into()
    }
}

/// Transposition of A and of B, and the margin that makes their rows aligned or not.
type Variant = (bool, bool, usize);

fn biased_silu() -> Arc<Program> {
    let call = |func, arguments: &[usize]| Op::Call(func, arguments.into());
    let ops = [Op::Result, Op::Input(0), call(Func::Add, &[0, 1]), call(Func::Silu, &[2])];
    let instructions = ops.map(|op| Instruction { op, dtype: DType::F32 });
    Arc::new(Program::new(instructions.into(), [3, 2][..].into()))
}

/// Checks `silu(A·B + bias)` and its argument. Without `fused`, just `A·B`.
fn check(
    gpu: &Gpu,
    route: Route,
    [m, k, n]: [usize; 3],
    variant: Variant,
    fused: bool,
    tolerance: f64,
) {
    let rng = &mut StdRng::seed_from_u64((m * k * n) as u64);
    let a = Matrices::new([m, k], variant.0, variant.2, 1e-20, rng);
    let b = Matrices::new([k, n], variant.1, variant.2, 1e20, rng);
    let (bias, bias_layout) = (
        (0..=2 * n).map(|i| i as f32 / n as f32).collect::<Vec<_>>(),
        Layout::dense(&[2 * n + 1]).slice(0, 1, n, 2).expand(&[2, m, n]).merged(),
    );

    let pass = &mut GpuPass::new(gpu);
    let [left, right, bias_memory] =
        [&a.data, &b.data, &bias].map(|data| pass.upload(bytemuck::cast_slice(data)).unwrap());
    let outputs = [(); 2].map(|()| pass.upload(&vec![0xff; 4 * 2 * m * n]).unwrap());
    let source = backend::Source::Buffer(Arc::new(bias_memory));
    let epilogue = Epilogue {
        program: &if fused { biased_silu() } else { Program::result(DType::F32) },
        inputs: &[Input { source, dtype: DType::F32, layout: &bias_layout }][..usize::from(fused)],
        outputs: &outputs.each_ref()[..1 + usize::from(fused)],
    };
    route.encode(pass, &Problem::new((&left, &a.layout), (&right, &b.layout)), epilogue).unwrap();
    let [values, arguments] = outputs.map(|output| read_floats(pass, output, 2 * m * n).unwrap());

    for index in 0..2 * m * n {
        let (matrix, row, column) = (index / n / m, index / n % m, index % n);
        let sum: f64 = (0..k).map(|i| a.get([matrix, row, i]) * b.get([matrix, i, column])).sum();
        let argument = sum + f64::from(bias[1 + 2 * column]);
        let pairs =
            [(values[index], argument / (1.0 + (-argument).exp())), (arguments[index], argument)];
        for (actual, expected) in if fused { pairs.to_vec() } else { vec![(values[index], sum)] } {
            let typical_sum = (k as f64).sqrt() / 3.0;
            assert!(
                (f64::from(actual) - expected).abs() < tolerance * typical_sum,
                "{route:?} {m}×{k}×{n} {variant:?}: element {index} is {actual}, not {expected}"
            );
        }
    }
}

fn check_route(gpu: &Gpu, route: Route, tolerance: f64) {
    // With edges on every side, then with k split.
    let variants = [(false, false, 4), (true, true, 4), (false, true, 1), (true, false, 1)];
    for (variant, n) in variants.into_iter().zip([132, 68, 131, 67]) {
        check(gpu, route, [133, 43, n], variant, false, tolerance);
        check(gpu, route, [5, MAX_CHUNK + 7, n % 8], variant, false, 4.0 * tolerance);
    }
    check(gpu, route, [70, 33, 36], variants[0], true, tolerance);
    check(gpu, route, [5, MAX_CHUNK + 7, 4], variants[0], true, 4.0 * tolerance);
}

#[test]
fn the_f32_routes_agree_with_f64() {
    let Some(gpu) = open() else { return };
    check_route(&gpu, Route::Thin, 3e-6);
    for tiling in [Tiling::LARGE, Tiling::SMALL] {
        check_route(&gpu, Route::Tiled(tiling.compiled_for(&gpu.capabilities)), 3e-6);
    }
}

fn open_with_tensor_cores() -> Option<(Gpu, TensorCores)> {
    let gpu = open()?;
    let Some(cores) = gpu.capabilities.tensor_cores else {
        assert!(!is_set("TAPEGRAD_REQUIRE_TENSOR_CORES"), "{} has no tensor cores", gpu.name);
        _ = writeln!(std::io::stderr(), "tensor-core tests are NOT run: {} has none", gpu.name);
        return None;
    };
    Some((gpu, cores))
}

#[test]
fn the_tensor_core_route_passes_its_trial_and_agrees_with_f64() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    let tiling = TensorCoreTiling(cores);
    assert!(is_trusted(&mut GpuPass::new(&gpu), tiling));
    check_route(&gpu, Route::TensorCore(tiling), 1.5e-3);
}

#[test]
fn a_kernel_that_misjudges_its_adapter_fails_the_trial() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    // With too few threads, half the patches have no subgroup.
    let misjudged = TensorCoreTiling(TensorCores { subgroup: cores.subgroup / 2, ..cores });
    assert!(!is_trusted(&mut GpuPass::new(&gpu), misjudged));
}
