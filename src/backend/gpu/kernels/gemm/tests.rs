//! Every route on the same awkward problems, whichever the rules would choose for this adapter.

use std::sync::Arc;

use rand::prelude::*;

use super::super::tensor_cores::testing::{other_cores, with_subgroups};
use super::super::testing::{open, open_with_tensor_cores, upload_as};
use super::loader::{Access, BoundLoader, Loader, LoaderShader};
use super::problem::{MAX_CHUNK, MIN_CHUNK};
use super::*;
use crate::backend::gpu::runtime::{Context, GpuBuffer, MmaShape, TensorCores};
use crate::backend::gpu::shader::params;
use crate::backend::{self, Input};
use crate::ir::{DType, Func, Instruction, Layout, Op, Program, Scalar};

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
        let storage = Layout::dense(&[2, outer + 1, inner.next_multiple_of(8) + margin]);
        let layout = storage.slice(1, 0, outer, 1).slice(2, margin, inner, 1);
        let layout = if transposed { layout.permute(&[0, 2, 1]) } else { layout };
        let mut matrices = Self { layout, data: vec![f32::NAN; storage.count()] };
        for index in 0..2 * rows * columns {
            let (matrix, row) = (index / columns / rows, index / columns % rows);
            let at = matrices.position([matrix, row, index % columns]);
            matrices.data[at] = scale * rng.random_range(-1.0..1.0);
        }
        matrices
    }

    fn position(&self, at: [usize; 3]) -> usize {
        let steps = at.iter().zip(&self.layout.strides).map(|(&i, &stride)| i * stride as usize);
        self.layout.offset + steps.sum::<usize>()
    }

    /// Rounds the values to `dtype` first.
    fn upload(&mut self, encoder: &mut Encoder, dtype: DType) -> GpuBuffer {
        self.data
            .iter_mut()
            .for_each(|value| *value = Scalar::Float((*value).into()).cast(dtype).to_f32());
        upload_as(encoder, &self.data, dtype)
    }

    fn get(&self, at: [usize; 3]) -> f64 {
        self.data[self.position(at)].into()
    }
}

/// Transposition of A and of B, the margin that makes their rows aligned or not, and their dtypes.
type Variant = (bool, bool, usize, [DType; 2]);

const SINGLES: [DType; 2] = [DType::F32; 2];
const HALVES: [DType; 2] = [DType::F16; 2];
const BRAIN_FLOATS: [DType; 2] = [DType::BF16; 2];
const LAYOUTS: [(bool, bool, usize); 4] =
    [(false, false, 8), (true, true, 8), (false, true, 1), (true, false, 1)];

fn biased_silu() -> Arc<Program> {
    let call = |func, arguments: &[usize]| Op::Call(func, arguments.into());
    let ops = [Op::Result, Op::Input(0), call(Func::Add, &[0, 1]), call(Func::Silu, &[2])];
    let instructions = ops.map(|op| Instruction { op, dtype: DType::F32 });
    Arc::new(Program::new(instructions.into(), [3, 2][..].into()))
}

/// Checks `silu(A·B + bias)` and its argument. Without `fused`, just `A·B`.
fn check(
    gpu: &Context,
    route: Route,
    [m, k, n]: [usize; 3],
    variant: Variant,
    fused: bool,
    tolerance: f64,
) {
    let rng = &mut StdRng::seed_from_u64((m * k * n) as u64);
    let (dtypes, scale) = (variant.3, if variant.3.contains(&DType::F16) { 1.0 } else { 1e20 });
    let mut a = Matrices::new([m, k], variant.0, variant.2, 1.0 / scale, rng);
    let mut b = Matrices::new([k, n], variant.1, variant.2, scale, rng);
    let bias = Vec::from_iter((0..=2 * n).map(|i| i as f32 / n as f32));
    let bias_layout = Layout::dense(&[2 * n + 1]).slice(0, 1, n, 2).expand(&[2, m, n]).merged();

    let encoder = &mut Encoder::new(gpu);
    let (left, right) = (a.upload(encoder, dtypes[0]), b.upload(encoder, dtypes[1]));
    let bias_memory = encoder.stream().upload(bytemuck::cast_slice(&bias)).unwrap();
    let outputs = [(); 2].map(|()| encoder.stream().upload(&vec![0xff; 4 * 2 * m * n]).unwrap());
    let source = backend::Source::Buffer(Arc::new(bias_memory));
    let epilogue = Epilogue {
        program: &if fused { biased_silu() } else { Program::result(DType::F32) },
        inputs: &[Input { source, dtype: DType::F32, layout: &bias_layout }][..usize::from(fused)],
        outputs: &outputs.each_ref()[..1 + usize::from(fused)],
    };
    let loaders =
        StridedLoader::pair([(&left, &a.layout, dtypes[0]), (&right, &b.layout, dtypes[1])]);
    let problem = Problem::new([&loaders[0], &loaders[1]], [&a.layout, &b.layout]);
    route.encode(encoder, &problem, epilogue).unwrap();
    let [values, arguments] =
        outputs.map(|output| encoder.read_floats(&output, 2 * m * n).unwrap());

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

fn check_route(gpu: &Context, route: Route, dtypes: [DType; 2], tolerance: f64) {
    // With edges on every side, then with k split.
    let variants = LAYOUTS.map(|(a, b, margin)| (a, b, margin, dtypes));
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
    check_route(&gpu, Route::Thin, SINGLES, 3e-6);
    for tiling in [Tiling::LARGE, Tiling::SMALL, Tiling::sliced(&gpu.capabilities)] {
        check_route(&gpu, Route::Tiled(tiling.compiled_for(&gpu.capabilities)), SINGLES, 3e-6);
    }
    for route in [Route::Thin, Route::Tiled(Tiling::LARGE.compiled_for(&gpu.capabilities))] {
        check(&gpu, route, [33, 43, 68], (true, false, 8, HALVES), false, 3e-6);
        check(&gpu, route, [33, 43, 67], (false, true, 1, [DType::F16, DType::F32]), false, 3e-6);
    }
}

#[test]
fn the_tensor_core_routes_pass_their_self_tests_and_agree_with_f64() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    // Software takes seconds to compile each variant, so there a mode has only the shapes listed.
    let modes = [
        (false, SINGLES, 1.5e-3, [1, 3]),
        (true, SINGLES, 3e-6, [2, 3]),
        (false, HALVES, 3e-5, [0, 3]),
    ];
    for (mode, (is_split, dtypes, tolerance, in_software)) in modes.into_iter().enumerate() {
        let tilings = SHAPES.map(|shape| TensorCoreTiling { cores, shape, is_split });
        assert!(tilings[3].passes_self_test(&mut Encoder::new(&gpu)).unwrap());
        if !gpu.capabilities.is_software {
            let usable = tilings.into_iter().filter(TensorCoreTiling::suits_the_cores);
            usable
                .for_each(|tiling| check_route(&gpu, Route::TensorCore(tiling), dtypes, tolerance));
            continue;
        }
        for (turn, shape) in in_software.into_iter().enumerate() {
            let (a, b, margin) = LAYOUTS[(mode + 3 * turn + 2) % LAYOUTS.len()];
            let (route, variant, n) =
                (Route::TensorCore(tilings[shape]), (a, b, margin, dtypes), 68 - margin % 2);
            check(&gpu, route, [133, 75, n], variant, false, tolerance);
            check(&gpu, route, [5, 3 * MIN_CHUNK + 7, n % 8], variant, false, tolerance);
        }
    }
    let route = Route::TensorCore(TensorCoreTiling { cores, shape: SHAPES[3], is_split: false });
    check(&gpu, route, [133, 43, 68], (false, true, 8, [DType::F16, DType::F32]), false, 1.5e-3);
    // Halves in rows of odd length, which start at every place in a vec8.
    for (a, b) in [(false, true), (true, false)] {
        check(&gpu, route, [133, 75, 67], (a, b, 1, HALVES), false, 3e-5);
    }
}

#[test]
fn the_matvec_route_agrees_with_f64() {
    let Some(gpu) = open() else { return };
    // The vectors are k-major, on either side.
    for (sides, (a, b, margin), dtypes, fused) in [
        ([1, 333, 132], (false, true, 8), SINGLES, true),
        ([3, 70, 67], (false, false, 1), SINGLES, false),
        ([11, 131, 68], (false, false, 8), HALVES, true),
        ([67, 75, 2], (false, true, 8), BRAIN_FLOATS, true),
        ([132, 64, 1], (true, true, 1), SINGLES, false),
        ([2, 40_001, 64], (false, false, 8), SINGLES, true),
        ([1, 300_001, 5], (false, true, 8), SINGLES, false),
    ] {
        check(&gpu, Route::Matvec, sides, (a, b, margin, dtypes), fused, 3e-6);
    }
}

#[test]
fn bf16_agrees_with_f64_in_either_kind_of_fragment() {
    let Some((gpu, scaled)) = open_with_tensor_cores() else { return };
    let native = TensorCores { shape: MmaShape { operand: DType::BF16, ..scaled.shape }, ..scaled };
    for cores in [scaled].into_iter().chain(gpu.capabilities.has_bf16_fragments.then_some(native)) {
        let tilings = SHAPES.map(|shape| TensorCoreTiling { cores, shape, is_split: false });
        assert!(tilings[3].passes_self_test(&mut Encoder::new(&gpu)).unwrap());
        let usable = tilings.into_iter().skip(if gpu.capabilities.is_software { 3 } else { 0 });
        for (tiling, turn) in usable.filter(TensorCoreTiling::suits_the_cores).zip(0..) {
            let (route, margin) =
                (Route::TensorCore(tiling), if cores == native && turn % 3 > 0 { 8 } else { 1 });
            let variant = (turn % 2 == 1, turn < 2, margin, BRAIN_FLOATS);
            check(&gpu, route, [133, 75, 68], variant, true, 3e-5);
            check(&gpu, route, [5, 3 * MIN_CHUNK + 7, 4], variant, true, 3e-5);
        }
    }
}

/// A large value that is multiplied only by zeros must not cost its row the others.
#[test]
fn bf16_keeps_its_range_in_fragments_of_f16() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    let ([m, k, n], encoder) = ([70, 40, 72], &mut Encoder::new(&gpu));
    let a = Vec::from_iter((0..m * k).map(|at| if at == 67 * k { 1e30 } else { 1.0 }));
    let b = Vec::from_iter((0..k * n).map(|at| if at < n { 0.0 } else { 1.0 }));
    let (buffers, layouts) = (
        [a, b].map(|own| upload_as(encoder, &own, DType::BF16)),
        [[m, k], [k, n]].map(|own| Layout::dense(&own)),
    );
    let [a, b] =
        StridedLoader::pair([0, 1].map(|side| (&buffers[side], &layouts[side], DType::BF16)));
    let route = Route::TensorCore(TensorCoreTiling { cores, shape: SHAPES[3], is_split: false });
    assert_eq!(
        product(encoder, route, &Problem::new([&a, &b], layouts.each_ref())),
        vec![k as f32 - 1.0; m * n]
    );
}

#[test]
fn a_kernel_that_misjudges_its_adapter_fails_the_self_test() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    // With too few threads, half the warp tiles have no subgroup.
    let cores = with_subgroups(cores, cores.min_subgroup / 4, cores.min_subgroup / 2);
    let misjudged = TensorCoreTiling { cores, shape: SHAPES[3], is_split: false };
    assert!(!misjudged.passes_self_test(&mut Encoder::new(&gpu)).unwrap());
}

#[test]
fn other_fragments_and_subgroup_sizes_agree_with_f64() {
    let Some((gpu, own)) = open_with_tensor_cores() else { return };
    for cores in other_cores(own) {
        let tilings = SHAPES.map(|shape| TensorCoreTiling { cores, shape, is_split: false });
        let mut usable = Vec::from_iter(tilings.into_iter().filter(|own| own.suits_the_cores()));
        assert!(!usable.is_empty(), "{cores:?}");
        if gpu.capabilities.is_software {
            usable.drain(..usable.len() - 1);
        }
        // Between them, each operand lies each way, and C is stored in each width.
        for rounded in usable {
            let [rounded, split] =
                [rounded, TensorCoreTiling { is_split: true, ..rounded }].map(Route::TensorCore);
            check(&gpu, rounded, [133, 75, 68], (false, false, 8, HALVES), true, 3e-5);
            check(&gpu, split, [70, 43, 67], (true, true, 1, SINGLES), false, 3e-6);
        }
    }
}

const SIDES: [usize; 3] = [136, 512, 132];

fn product(encoder: &mut Encoder, route: Route, problem: &Problem) -> Vec<f32> {
    let (output, program) =
        (encoder.allocate(4 * problem.count()).unwrap(), &Program::result(DType::F32));
    route.encode(encoder, problem, Epilogue { program, inputs: &[], outputs: &[&output] }).unwrap();
    encoder.read_floats(&output, problem.count()).unwrap()
}

/// The products of the split and of the plain route.
fn by_both_routes(
    encoder: &mut Encoder,
    cores: TensorCores,
    buffers: &[GpuBuffer; 2],
    layouts: &[Layout; 2],
) -> [Vec<f32>; 2] {
    let [a, b] =
        StridedLoader::pair([0, 1].map(|side| (&buffers[side], &layouts[side], DType::F32)));
    let problem = Problem::new([&a, &b], layouts.each_ref());
    let split = Route::TensorCore(TensorCoreTiling { cores, shape: SHAPES[3], is_split: true });
    let plain = Route::Tiled(Tiling::choose(&problem, encoder.capabilities()));
    [split, plain].map(|route| product(encoder, route, &problem))
}

/// The products of the split and of the plain route, and in f64 with the root of its terms' squares.
/// `value(side, outer, step, normal)` gives the operands.
fn products(
    gpu: &Context,
    cores: TensorCores,
    value: impl Fn(usize, usize, usize, &mut dyn FnMut() -> f32) -> f32,
) -> ([Vec<f32>; 2], Vec<[f64; 2]>) {
    let ([m, k, n], mut rng) = (SIDES, StdRng::seed_from_u64(0));
    let mut normal = || (0..12).map(|_| rng.random_range(-0.5..0.5)).sum();
    let a = Vec::from_iter((0..m * k).map(|i| value(0, i / k, i % k, &mut normal)));
    let b = Vec::from_iter((0..k * n).map(|i| value(1, i % n, i / n, &mut normal)));

    let encoder = &mut Encoder::new(gpu);
    let buffers = [&a, &b].map(|data| encoder.stream().upload(bytemuck::cast_slice(data)).unwrap());
    let layouts = [Layout::dense(&[m, k]), Layout::dense(&[k, n])];
    let actual = by_both_routes(encoder, cores, &buffers, &layouts);
    let exact = (0..m * n).map(|at| {
        let terms = (0..k).map(|i| f64::from(a[at / n * k + i]) * f64::from(b[i * n + at % n]));
        [terms.clone().sum(), terms.map(|term| term * term).sum::<f64>().sqrt()]
    });
    (actual, exact.collect())
}

#[test]
fn split_operands_are_at_most_twice_as_far_out_as_plain_ones() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    /// From 10^−`decades` to 10^`decades`, as `index` goes to `count`.
    fn ramp(index: usize, count: usize, decades: f32) -> f32 {
        10f32.powf(decades * (2.0 * index as f32 / count as f32 - 1.0))
    }
    fn opposed(side: usize, step: usize, decades: f32) -> f32 {
        ramp(step, SIDES[1], [decades, -decades][side])
    }
    type Value = fn(usize, usize, usize, &mut dyn FnMut() -> f32) -> f32;
    let cases: [(&str, Value); 9] = [
        ("normal", |_, _, _, normal| normal()),
        ("positive", |_, _, _, normal| normal().abs()),
        ("rows from 1e-15 to 1e15", |_, outer, _, normal| normal() * ramp(outer, SIDES[0], 15.0)),
        ("Cauchy", |_, _, _, normal| normal() / normal()),
        ("log-normal", |_, _, _, normal| normal() * (4.0 * normal()).exp()),
        ("opposed by 1e±5", |side, _, step, normal| normal() * opposed(side, step, 5.0)),
        ("opposed by 1e±15", |side, _, step, normal| normal() * opposed(side, step, 15.0)),
        ("one row opposed to one column", |side, outer, step, normal| {
            normal() * if outer == 130 { opposed(side, step, 8.0) } else { 1.0 }
        }),
        ("tiny values picked by an identity", |side, outer, step, normal| {
            if side == 0 { normal() * opposed(0, step, 15.0) } else { f32::from(outer == step) }
        }),
    ];
    for (name, value) in cases {
        let (actual, exact) = products(&gpu, cores, value);
        // The root mean square of the errors, and the worst.
        let [split, plain] = actual.map(|product| {
            let error =
                |(&actual, &[sum, size]): (&f32, &[f64; 2])| (f64::from(actual) - sum).abs() / size;
            let errors = product.iter().zip(&exact).map(error);
            let squares: f64 = errors.clone().map(|error| error * error).sum();
            [(squares / exact.len() as f64).sqrt(), errors.fold(0.0, f64::max)]
        });
        let is_close = split[0] <= 2.0 * plain[0] && split[1] <= 2.0 * plain[1];
        assert!(is_close, "{name}: {split:?} against {plain:?}");
    }
}

/// Each matrix has scales of its own, and the second of each side has values over 18 decades.
#[test]
fn split_operands_are_as_accurate_in_broadcast_batches() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    let ([m, k, n], rng) = ([70, 212, 67], &mut StdRng::seed_from_u64(5));
    let mut operands = [([m, k], false), ([k, n], true)]
        .map(|(shape, is_transposed)| Matrices::new(shape, is_transposed, 8, 1.0, rng));
    for (side, outer) in [m, n].into_iter().enumerate() {
        for (outer, step) in (0..outer).flat_map(|outer| (0..k).map(move |step| (outer, step))) {
            let index = if side == 0 { [1, outer, step] } else { [1, step, outer] };
            let at = operands[side].position(index);
            let exponent = 18.0 * step as f32 / k as f32 - 9.0;
            operands[side].data[at] *= 10f32.powf(if side == 0 { exponent } else { -exponent });
        }
    }
    let encoder = &mut Encoder::new(&gpu);
    let buffers = operands.each_mut().map(|own| own.upload(encoder, DType::F32));
    let [a, b] = &operands;
    let layouts =
        [a.layout.expand(&[2, 2, m, k]).permute(&[1, 0, 2, 3]), b.layout.expand(&[2, 2, k, n])];
    let [split, plain] = by_both_routes(encoder, cores, &buffers, &layouts).map(|products| {
        let error = |(index, actual): (usize, f32)| {
            let (pair, row, column) = (index / (m * n), index / n % m, index % n);
            let terms = (0..k).map(|i| a.get([pair / 2, row, i]) * b.get([pair % 2, i, column]));
            let size = terms.clone().map(|term| term * term).sum::<f64>().sqrt();
            (f64::from(actual) - terms.sum::<f64>()).abs() / size
        };
        Vec::from_iter(products.into_iter().enumerate().map(error))
    });
    let worst = |errors: &[f64]| errors.iter().copied().max_by(f64::total_cmp).unwrap();
    let (of_split, of_plain) = (worst(&split), worst(&plain));
    assert!(of_split <= 2.0 * of_plain, "{of_split:e} against {of_plain:e}");
    assert!(split[..m * n] != plain[..m * n], "the first product fell back");
}

#[test]
fn split_operands_carry_nan_and_infinities_as_plain_ones_do() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    let ([split, plain], _) =
        products(&gpu, cores, |side, outer, step, normal| match (side, outer, step) {
            (0, 3, 5) => f32::NAN,
            (0, 70, 500) => f32::INFINITY,
            (1, 131, 9) => f32::NEG_INFINITY,
            _ => normal(),
        });
    let kind = |&x: &f32| (x.is_nan(), x == f32::INFINITY, x == f32::NEG_INFINITY);
    assert!(split.iter().map(kind).eq(plain.iter().map(kind)));
    let nans = split.iter().filter(|x| x.is_nan()).count();
    assert_eq!(nans, SIDES[2] + usize::from(split[71 * SIDES[2] - 1].is_nan()));
}

#[test]
fn ordinary_operands_do_not_fall_back() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    // With a row of zeros, and a column whose range is too wide to hold but harms no result.
    let ([split, plain], _) =
        products(&gpu, cores, |side, outer, step, normal| match (side, outer, step) {
            (0, 1, _) => 0.0,
            (1, 2, 7) => 1e-20,
            _ => normal(),
        });
    // A tile that fell back would have the plain route's bits.
    let same = split.iter().zip(&plain).filter(|(a, b)| a == b).count();
    assert!(same < split.len() / 4, "{same} of {}", split.len());
}

#[test]
fn a_self_test_that_runs_out_of_memory_is_held_again() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    let tiling = TensorCoreTiling { cores, shape: SHAPES[3], is_split: false };
    gpu.pool.set_budget(Some(256));
    let result = tiling.passes_self_test(&mut Encoder::new(&gpu));
    assert!(matches!(result, Err(crate::Error::OutOfMemory { .. })));
    gpu.pool.set_budget(None);
    assert!(tiling.passes_self_test(&mut Encoder::new(&gpu)).unwrap());
}

params! { struct FormulaParams { period: usize, } }

/// A loader with no buffer and a cursor of its own type: (3 · outer + 5 · k + matrix) mod 11.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Formula(DType);

impl Loader for Formula {
    fn dtype(&self) -> DType {
        self.0
    }

    fn is_k_major(&self) -> bool {
        true
    }

    fn has_vec8(&self) -> bool {
        self.0 == DType::F16
    }

    fn bind(&self, _: Access) -> BoundLoader<'_> {
        BoundLoader::new(*self, FormulaParams { period: 11 }, &[])
    }
}

impl LoaderShader for Formula {
    type Params = FormulaParams;

    fn wgsl(&self) -> String {
        "alias NAME_Cursor = vec3u;
        fn NAME_start(matrix: u32) -> vec3u { return vec3u(0u, 0u, matrix); }
        fn NAME_advance(at: vec3u, by: vec2u) -> vec3u { return at + vec3u(by, 0u); }
        fn NAME_load(at: vec3u) -> f32 { return NAME_load_vec4(at).x; }
        fn NAME_load_vec4(at: vec3u) -> vec4f {
            return vec4f((dot(at, vec3u(3u, 5u, 1u)) + vec4u(0u, 5u, 10u, 15u)) % params.NAME.period);
        }
        fn NAME_vec8_cursor(corner: vec3u, at: vec2u) -> vec3u { return NAME_advance(corner, at); }
        fn NAME_next_k_tile(at: vec3u, depth: u32) -> vec3u { return at + vec3u(0u, depth, 0u); }
        alias NAME_Row = vec2u;
        fn NAME_row(at: vec3u, by: vec2u) -> vec2u { return by; }
        alias NAME_Vec8 = vec4u;
        fn NAME_halves(loaded: vec4u, at: vec3u, distance: vec2u) -> vec4u { return loaded; }
        fn NAME_load_vec8(at: vec3u, by: vec2u, distance: vec2u) -> vec4u {
            let low = NAME_load_vec4(NAME_advance(at, by));
            let high = NAME_load_vec4(NAME_advance(at, by + vec2u(0u, 4u)));
            return vec4u(round_vec4_f16(low), round_vec4_f16(high));
        }".into()
    }
}

#[test]
fn every_route_takes_another_loader() {
    let Some(gpu) = open() else { return };
    let tiled = Route::Tiled(Tiling::LARGE.compiled_for(&gpu.capabilities));
    let mut cases = vec![(Route::Thin, DType::F32), (tiled, DType::F32)];
    if let Some(cores) = gpu.capabilities.tensor_cores {
        let route =
            |is_split| Route::TensorCore(TensorCoreTiling { cores, shape: SHAPES[3], is_split });
        // Packed with a fallback, and loaded as it is.
        cases.extend([(route(true), DType::F32), (route(false), DType::F16)]);
    }
    let ([m, k, n], encoder) = ([70, 75, 36], &mut Encoder::new(&gpu));
    let values = Vec::from_iter((0..k * n).map(|i| (i * i % 7) as f32));
    let buffer = encoder.stream().upload(bytemuck::cast_slice(&values)).unwrap();
    let of_formula = Layout::dense(&[2, 1, 1]).expand(&[2, m, k]);
    let layouts = [of_formula, Layout::dense(&[1, k, n]).expand(&[2, k, n])];
    let [_, b] = StridedLoader::pair([(&buffer, &layouts[1], DType::F32); 2]);
    let expected = Vec::from_iter((0..2 * m * n).map(|at| {
        let a = |i| ((3 * (at / n % m) + 5 * i + at / n / m) % 11) as f32;
        (0..k).map(|i| a(i) * values[i * n + at % n]).sum::<f32>()
    }));
    for (route, dtype) in cases {
        let a = Formula(dtype);
        let problem = Problem::new([&a, &b], layouts.each_ref());
        assert!(product(encoder, route, &problem) == expected, "{route:?} in {dtype}");
    }
}
