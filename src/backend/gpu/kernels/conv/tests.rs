//! The implicit GEMM on every route, whichever the rules would choose for this adapter, against loops in f64.

use std::sync::Arc;

use rand::prelude::*;

use super::super::gemm::{NARROW_SHAPES, SHAPES, TensorCoreTiling, Tiling};
use super::super::tensor_cores::testing::other_cores;
use super::super::testing::{open, open_with_tensor_cores, upload_as};
use super::implicit::{Route, encode_by};
use super::*;
use crate::backend::Source;
use crate::backend::gpu::runtime::Context;
use crate::ir::{DType, Geometry, Layout, Program, Scalar, Spacing, Walk};

const ROLES: [ConvRole; 3] = [ConvRole::Input, ConvRole::Weight, ConvRole::Output];
/// NaN lies on both sides of each operand, so that a stray read shows.
const MARGIN: usize = 8;

/// An input, a weight and an output's gradient.
struct Case {
    geometry: Arc<[Geometry]>,
    shapes: [Vec<usize>; 3],
    values: [Vec<f32>; 3],
}

impl Case {
    fn random(rng: &mut StdRng, axes: usize, dtype: DType) -> Self {
        let axis = |_| {
            let (taps, step, dilation) =
                (rng.random_range(1..=3), rng.random_range(1..=3), rng.random_range(1..=2));
            let (spacing, padding) = (Spacing { step, dilation }, [rng.random_range(0..=2); 2]);
            let size = spacing.span(taps) + rng.random_range(0..[90, 12, 4][axes - 1]);
            let windows = (size + 2 * padding[0] - spacing.span(taps)) / step + 1;
            Geometry { size, padding, windows, taps, spacing }
        };
        let geometry: Arc<[_]> = (0..axes).map(axis).collect();
        let (batch, groups) = (rng.random_range(1..=3), rng.random_range(1..=2));
        let [inputs, outputs] = [(); 2].map(|()| 4 * rng.random_range(1..=10));
        Self::new(geometry, [batch, groups, inputs, outputs], dtype, rng)
    }

    fn new(geometry: Arc<[Geometry]>, sizes: [usize; 4], dtype: DType, rng: &mut StdRng) -> Self {
        let [batch, groups, inputs, outputs] = sizes;
        let along = |size: fn(&Geometry) -> usize| Vec::from_iter(geometry.iter().map(size));
        let shapes = [
            [vec![batch], along(|axis| axis.size), vec![groups, inputs]].concat(),
            [vec![groups, outputs], along(|axis| axis.taps), vec![inputs]].concat(),
            [vec![batch], along(|axis| axis.windows), vec![groups, outputs]].concat(),
        ];
        // Far outside f16's range, unless they are f16.
        let values = [0, 1, 2].map(|array| {
            let draw = |_| match (rng.random_range(-1.0..1.0), dtype) {
                (value, DType::F16) => half::f16::from_f32(value).to_f32(),
                (value, _) => Scalar::Float(f64::from(value) * [1e12, 1e-15, 1e-9][array])
                    .cast(dtype)
                    .to_f32(),
            };
            Vec::from_iter((0..shapes[array].iter().product()).map(draw))
        });
        Self { geometry, shapes, values }
    }

    /// For each element of the array `wanted`, the sum of its terms and that of their squares.
    fn expected(&self, wanted: usize) -> Vec<[f64; 2]> {
        let (&[batch, .., groups, inputs], outputs) = (&self.shapes[0][..], self.shapes[1][1])
        else {
            unreachable!("it has channels")
        };
        // A position of the input, a tap and a window, each in row-major order.
        let mut meetings = Vec::from_iter((0..batch).map(|image| [image, 0, image]));
        for axis in &*self.geometry {
            let pairs = || {
                (0..axis.windows).flat_map(|window| (0..axis.taps).map(move |tap| (window, tap)))
            };
            let further = |[at, first_tap, first_window]: [usize; 3]| {
                pairs().filter_map(move |(window, tap)| {
                    let padded = window * axis.spacing.step + tap * axis.spacing.dilation;
                    let own = padded.checked_sub(axis.padding[0]).filter(|&own| own < axis.size)?;
                    Some([
                        at * axis.size + own,
                        first_tap * axis.taps + tap,
                        first_window * axis.windows + window,
                    ])
                })
            };
            meetings = meetings.into_iter().flat_map(further).collect();
        }
        let taps: usize = self.geometry.iter().map(|axis| axis.taps).product();
        let mut sums = vec![[0.0; 2]; self.values[wanted].len()];
        for [at, tap, window] in meetings {
            for (output, input) in
                (0..groups * outputs).flat_map(|own| (0..inputs).map(move |input| (own, input)))
            {
                let places = [
                    (at * groups + output / outputs) * inputs + input,
                    (output * taps + tap) * inputs + input,
                    window * groups * outputs + output,
                ];
                let factor = |further: usize| {
                    f64::from(self.values[(wanted + further) % 3][places[(wanted + further) % 3]])
                };
                let (term, [sum, squares]) = (factor(1) * factor(2), &mut sums[places[wanted]]);
                (*sum, *squares) = (*sum + term, *squares + term * term);
            }
        }
        sums
    }

    fn check(&self, gpu: &Context, route: Route, dtype: DType, tolerance: f64) {
        (0..3).for_each(|wanted| self.check_one(wanted, gpu, route, dtype, tolerance));
    }

    fn check_one(&self, wanted: usize, gpu: &Context, route: Route, dtype: DType, tolerance: f64) {
        let (given, encoder) = ([(wanted + 1) % 3, (wanted + 2) % 3], &mut Encoder::new(gpu));
        // The input's gradient takes the weight with its channels exchanged.
        let views = given.map(|array| {
            let (dense, last) = (Layout::dense(&self.shapes[array]), self.shapes[array].len() - 1);
            let mut order = Vec::from_iter(0..=last);
            order.swap(1, if (array, wanted) == (1, 0) { last } else { 1 });
            dense.permute(&order)
        });
        let layouts =
            views.each_ref().map(|view| Layout { offset: MARGIN, ..Layout::dense(&view.shape) });
        let inputs = [0, 1].map(|side| {
            let (walk, margin) = (Walk::of(&views[side]), [f32::NAN; MARGIN]);
            let own =
                (0..walk.count()).map(|at| self.values[given[side]][walk.distance(0, at) as usize]);
            let values = Vec::from_iter(margin.into_iter().chain(own).chain(margin));
            let source = Source::Buffer(Arc::new(upload_as(encoder, &values, dtype)));
            Input { source, dtype, layout: &layouts[side] }
        });
        let conv = Conv {
            geometry: self.geometry.clone(),
            roles: [given[0], given[1], wanted].map(|array| ROLES[array]),
        };
        let expected = self.expected(wanted);
        let output = encoder.stream().upload(&vec![0xff; 4 * expected.len()]).unwrap();
        let epilogue =
            Epilogue { program: &Program::result(DType::F32), inputs: &[], outputs: &[&output] };
        encode_by(encoder, Operands::new(&conv, inputs.each_ref()), |_, _| Ok(route), epilogue)
            .unwrap();
        let values = encoder.read_floats(&output, expected.len()).unwrap();
        for (index, (actual, [sum, squares])) in values.into_iter().zip(expected).enumerate() {
            assert!(
                (f64::from(actual) - sum).abs() <= tolerance * squares.sqrt(),
                "{route:?} {conv:?} {:?}: element {index} is {actual}, not {sum}",
                self.shapes
            );
        }
    }
}

#[test]
fn the_tiled_route_gathers_any_windows() {
    let Some(gpu) = open() else { return };
    let rng = &mut StdRng::seed_from_u64(0);
    for (tiling, dtype, axes) in [
        (Tiling::LARGE, DType::F32, 2),
        (Tiling::SMALL, DType::F16, 1),
        (Tiling::sliced(&gpu.capabilities), DType::F32, 3),
    ] {
        let route = Route::Tiled(tiling.compiled_for(&gpu.capabilities));
        (0..6).for_each(|_| Case::random(rng, axes, dtype).check(&gpu, route, dtype, 1e-5));
    }
}

/// Whether it is split, the operands' dtype, and the tolerance.
const ON_TENSOR_CORES: [(bool, DType, f64); 3] =
    [(false, DType::F16, 1e-5), (false, DType::F32, 2.5e-3), (true, DType::F32, 1e-5)];

#[test]
fn either_kind_of_fragment_gathers_windows_of_bf16() {
    let Some((gpu, mut cores)) = open_with_tensor_cores() else { return };
    let rng = &mut StdRng::seed_from_u64(4);
    for operand in
        [DType::F16].into_iter().chain(gpu.capabilities.has_bf16_fragments.then_some(DType::BF16))
    {
        cores.shape.operand = operand;
        let route =
            Route::TensorCore(TensorCoreTiling { cores, shape: SHAPES[3], is_split: false });
        (0..3)
            .for_each(|_| Case::random(rng, 2, DType::BF16).check(&gpu, route, DType::BF16, 1e-5));
    }
}

#[test]
fn tensor_cores_gather_any_windows() {
    let Some((gpu, own)) = open_with_tensor_cores() else { return };
    let rng = &mut StdRng::seed_from_u64(1);
    let shapes = SHAPES.into_iter().chain(NARROW_SHAPES).map(|shape| (own, shape));
    let others = other_cores(own).into_iter().map(|cores| (cores, SHAPES[3]));
    for (turn, (cores, shape)) in shapes.chain(others).enumerate() {
        // Software compiles slowly, so there the shapes take turns.
        let is_due = |route: &usize| !gpu.capabilities.is_software || *route == turn % 3;
        for (is_split, dtype, tolerance) in
            (0..3).filter(is_due).map(|route| ON_TENSOR_CORES[route])
        {
            let tiling = TensorCoreTiling { cores, shape, is_split };
            assert!(
                tiling.suits_the_cores() || cores != own || own.max_subgroup > 32,
                "{tiling:?}"
            );
            for _ in 0..3 * usize::from(tiling.suits_the_cores()) {
                let case = Case::random(rng, 1 + turn / 3 % 3, dtype);
                case.check(&gpu, Route::TensorCore(tiling), dtype, tolerance);
            }
        }
    }
}

/// Windows of three around every second of `size` positions.
fn line_of(size: usize) -> Arc<[Geometry]> {
    let spacing = Spacing { step: 2, dilation: 1 };
    [Geometry { size, padding: [1; 2], windows: size.div_ceil(2), taps: 3, spacing }].into()
}

#[test]
fn long_sums_are_split_and_merged_into_their_places() {
    let Some(gpu) = open() else { return };
    let rng = &mut StdRng::seed_from_u64(2);
    let split =
        |cores| Route::TensorCore(TensorCoreTiling { cores, shape: SHAPES[3], is_split: true });
    let routes = [Route::Tiled(Tiling::LARGE.not_unrolled())]
        .into_iter()
        .chain(gpu.capabilities.tensor_cores.map(split));
    for route in routes {
        // Many pixels for the weight's gradient, and many channels for the input's.
        for (size, sizes, wanted) in
            [(MAX_CHUNK + 9, [2, 1, 8, 8], 1), (9, [1, 2, 8, MAX_CHUNK / 2 + 8], 0)]
        {
            Case::new(line_of(size), sizes, DType::F32, rng).check_one(
                wanted,
                &gpu,
                route,
                DType::F32,
                4e-5,
            );
        }
    }
}

#[test]
fn the_split_route_keeps_values_far_below_their_images_largest() {
    let Some((gpu, cores)) = open_with_tensor_cores() else { return };
    let mut case = Case::new(line_of(301), [2, 1, 8, 8], DType::F32, &mut StdRng::seed_from_u64(3));
    case.values.iter_mut().for_each(|values| values[40] *= 1e11);
    let route = Route::TensorCore(TensorCoreTiling { cores, shape: SHAPES[3], is_split: true });
    case.check(&gpu, route, DType::F32, 1e-5);
}
