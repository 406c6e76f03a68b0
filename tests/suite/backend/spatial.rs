//! The kernels of convolution, pooling, resizing and the norms over channels, on seeded random problems.
//! The reference is each op's definition in f64, which runs none of them.

use rand::prelude::*;
use tapegrad::autograd::{Weights, grad, jvp, vmap, with_weights};
use tapegrad::prelude::*;
use tapegrad::{ConvOptions, InterpolateOptions, Interpolation, PoolOptions, nn};

use crate::support::*;

type Op = Box<dyn Fn(&[Tensor]) -> Tensor>;

struct Problem {
    name: String,
    shapes: Vec<Vec<usize>>,
    op: Op,
}

/// Normal values: dense, with the channels last, within a larger tensor, or flipped.
fn view(shape: &[usize], dtype: DType, choices: &mut StdRng, rng: &Generator) -> Tensor {
    let draw = |shape: &[usize]| Tensor::randn(shape, rng).to_dtype(dtype);
    let Some(axis) = (0..shape.len()).choose(choices) else { return draw(shape) };
    match choices.random_range(0..6) {
        0..3 if shape.len() > 2 => {
            draw(&[&shape[..1], &shape[2..], &shape[1..2]].concat()).movedim(-1, 1)
        }
        3 => {
            let mut larger = shape.to_vec();
            larger[axis] += 3;
            draw(&larger).narrow(axis, 1, shape[axis])
        }
        4 => draw(shape).flip(axis),
        _ => draw(shape),
    }
}

impl Problem {
    /// The output, and the gradient of each input for `upstream`.
    fn results(&self, inputs: &[Tensor], upstream: &Tensor) -> Vec<Tensor> {
        let leaves = Vec::from_iter(inputs.iter().map(|input| input.detach().requires_grad()));
        let output = (self.op)(&leaves);
        let grads = (&output * upstream).sum(..).backward();
        [output.detach()].into_iter().chain(leaves.iter().map(|leaf| grads[leaf].clone())).collect()
    }

    fn check(&self, (dtype, tolerance): (DType, f64), choices: &mut StdRng, rng: &Generator) {
        let inputs =
            Vec::from_iter(self.shapes.iter().map(|shape| view(shape, dtype, choices, rng)));
        let upstream = view((self.op)(&inputs).shape(), dtype, choices, rng);
        let exact = self.results(&Vec::from_iter(inputs.iter().map(in_f64)), &in_f64(&upstream));
        for (index, (actual, exact)) in
            self.results(&inputs, &upstream).iter().zip(exact).enumerate()
        {
            assert_close(
                actual,
                &exact,
                tolerance,
                &format!("result {index} of {} of {inputs:?}", self.name),
            );
        }
    }

    /// A tangent, a gradient for each of two examples, and a second derivative, all by the first input.
    fn transformed(&self, inputs: &[Tensor], other: &Tensor) -> [Tensor; 3] {
        let op = |x: &Tensor| (self.op)(&[std::slice::from_ref(x), &inputs[1..]].concat());
        let gradient = |x: &Tensor| grad(|x: &Tensor| op(x).tanh().sum(..))(x);
        let examples = Tensor::stack(&[&inputs[0], other], 0);
        let curvature = grad(|x: &Tensor| (gradient(x) * other).sum(..))(&inputs[0]);
        [jvp(op)(&inputs[0], other).1, vmap(gradient)(&examples), curvature]
    }

    fn check_transforms(&self, choices: &mut StdRng, rng: &Generator) {
        let inputs =
            Vec::from_iter(self.shapes.iter().map(|shape| view(shape, DType::F32, choices, rng)));
        let other = view(&self.shapes[0], DType::F32, choices, rng);
        let exact = self.transformed(&Vec::from_iter(inputs.iter().map(in_f64)), &in_f64(&other));
        for (index, (actual, exact)) in
            self.transformed(&inputs, &other).iter().zip(exact).enumerate()
        {
            assert_close(
                actual,
                &exact,
                2e-5,
                &format!("transform {index} of {} of {inputs:?}", self.name),
            );
        }
    }
}

fn each(axes: usize, range: std::ops::RangeInclusive<usize>, choices: &mut StdRng) -> Vec<usize> {
    (0..axes).map(|_| choices.random_range(range.clone())).collect()
}

fn convolution(choices: &mut StdRng) -> Problem {
    // Groups, and the inputs and outputs of each: depthwise, thin, and wide enough for a matmul.
    #[rustfmt::skip]
    const CHANNELS: [[usize; 3]; 12] = [
        [8, 1, 1], [5, 1, 1], [4, 1, 2], [3, 4, 4], [2, 3, 5], [1, 1, 1],
        [1, 3, 20], [1, 24, 3], [1, 16, 16], [1, 19, 33], [2, 8, 24], [3, 17, 9],
    ];
    let (axes, &[groups, inputs, outputs]) =
        (choices.random_range(1..=3), CHANNELS.choose(choices).unwrap());
    let [taps, stride, dilation] =
        [[8, 5, 3][axes - 1], 3, 2].map(|most| each(axes, 1..=most, choices));
    let (padding, is_transposed) =
        (each(axes, 0..=2, choices), axes < 3 && choices.random_bool(0.3));
    let mut input = vec![choices.random_range(1..=3), groups * inputs];
    let spans = taps.iter().zip(&dilation).map(|(taps, dilation)| (taps - 1) * dilation + 1);
    input.extend(spans.map(|span| span.max(5) + choices.random_range(0..[60, 9, 2][axes - 1])));
    let mut options = ConvOptions::new()
        .stride(&stride[..])
        .dilation(&dilation[..])
        .padding(&padding[..])
        .groups(groups);
    let mut weight = vec![groups * outputs, inputs];
    if is_transposed {
        let extra = Vec::from_iter(stride.iter().map(|&step| choices.random_range(0..step)));
        (options, weight) = (options.output_padding(&extra[..]), vec![groups * inputs, outputs]);
    } else if stride.iter().all(|&step| step == 1) {
        options = options.same_padding();
    }
    let convolve = match (axes, is_transposed) {
        (1, false) => Tensor::conv1d,
        (2, false) => Tensor::conv2d,
        (1, true) => Tensor::conv_transpose1d,
        (2, true) => Tensor::conv_transpose2d,
        _ => Tensor::conv3d,
    };
    Problem {
        name: format!("{options:?}, transposed: {is_transposed},"),
        shapes: vec![input, [weight, taps].concat(), vec![groups * outputs]],
        op: Box::new(move |inputs| convolve(&inputs[0], &inputs[1], Some(&inputs[2]), &options)),
    }
}

fn pooling(choices: &mut StdRng) -> Problem {
    let (kind, is_flat) = (choices.random_range(0..7), choices.random_bool(0.3));
    let axes = if is_flat { 1 } else { 2 + usize::from(kind >= 4 && choices.random_bool(0.3)) };
    let leading = vec![choices.random_range(1..=3), *[1, 3, 4, 8].choose(choices).unwrap()];
    let (sizes, counts) =
        (each(axes, 7..=19, choices), each(axes, 1..=[40, 23, 9][axes - 1], choices));
    let taps = each(axes, 1..=4, choices);
    let padding = Vec::from_iter(taps.iter().map(|taps| choices.random_range(0..=taps / 2)));
    let sliding = PoolOptions::new(&taps[..])
        .stride(&each(axes, 1..=3, choices)[..])
        .padding(&padding[..])
        .ceil_mode(choices.random());
    let options = match kind {
        0 => sliding.dilation(&each(axes, 1..=2, choices)[..]),
        _ => sliding.count_include_pad(choices.random()),
    };
    let linear = InterpolateOptions::new(Interpolation::Bilinear).align_corners(choices.random());
    let name = format!("pooling {kind}, by {options:?} or {linear:?} to {counts:?},");
    let op = move |inputs: &[Tensor]| match (kind, is_flat, &inputs[0], &counts[..]) {
        (0, true, x, _) => x.max_pool1d(&options),
        (0, false, x, _) => x.max_pool2d(&options),
        (1, true, x, _) => x.avg_pool1d(&options),
        (1, false, x, _) => x.avg_pool2d(&options),
        (2, true, x, counts) => x.adaptive_max_pool1d(counts),
        (2, false, x, counts) => x.adaptive_max_pool2d(counts),
        (3, true, x, counts) => x.adaptive_avg_pool1d(counts),
        (3, false, x, counts) => x.adaptive_avg_pool2d(counts),
        (4, _, x, counts) => x.interpolate(counts, Interpolation::Nearest),
        (5, _, x, counts) => x.interpolate(counts, Interpolation::NearestExact),
        (_, _, x, counts) => x.interpolate(counts, linear.clone()),
    };
    Problem { name, shapes: vec![[leading, sizes].concat()], op: Box::new(op) }
}

fn normalisation(choices: &mut StdRng) -> Problem {
    let (kind, groups, axes) =
        (choices.random_range(0..4), choices.random_range(1..=4), choices.random_range(0..=2));
    let channels = groups * [3, 4, 8].choose(choices).unwrap();
    let shape =
        [vec![choices.random_range(3..=5), channels], each(axes, 2..=[1, 3000, 40][axes], choices)]
            .concat();
    let mut reduced = Vec::from_iter((0..shape.len()).filter(|_| choices.random()));
    reduced.extend(reduced.is_empty().then_some(0));
    let name = format!("normalisation {kind}, in {groups} groups or over {reduced:?},");
    if kind >= 2 {
        let spread = move |x: &Tensor| {
            if kind == 2 { x.var(&reduced[..], 1) } else { x.std(&reduced[..], 0) }
        };
        return Problem {
            name,
            shapes: vec![shape],
            op: Box::new(move |inputs| spread(&inputs[0])),
        };
    }
    let op = move |inputs: &[Tensor]| {
        let mut batch_norm =
            nn::BatchNorm::new(channels, inputs[0].device()).track_running_stats(false);
        let mut group_norm = nn::GroupNorm::new(groups, channels, inputs[0].device());
        let [weight, bias] = [1, 2].map(|input| Some(Param::new(inputs[input].detach())));
        (batch_norm.weight, batch_norm.bias) = (weight.clone(), bias.clone());
        (group_norm.weight, group_norm.bias) = (weight.clone(), bias.clone());
        let mut weights = Weights::of(&group_norm);
        (weights[&weight.unwrap()], weights[&bias.unwrap()]) =
            (inputs[1].clone(), inputs[2].clone());
        with_weights(&weights, || {
            if kind == 0 { batch_norm.forward(&inputs[0]) } else { group_norm.forward(&inputs[0]) }
        })
    };
    Problem { name, shapes: vec![shape, vec![channels], vec![channels]], op: Box::new(op) }
}

/// Checks `count` problems on each device. One in five is in halves, and one in eight also under transforms.
fn check_many(count: usize, problem: fn(&mut StdRng) -> Problem) {
    for (seed, device) in (0..).zip(both().into_iter().chain(weakest_gpu())) {
        let (choices, rng) = (&mut StdRng::seed_from_u64(seed), &Generator::new(seed, &device));
        let count = if device.is_gpu() && is_software(&device) { count / 10 } else { count };
        for turn in 0..count {
            let problem = problem(choices);
            match turn % 10 {
                3 => with_precision(Precision::Mixed, || {
                    problem.check((DType::F16, 2e-3), choices, rng)
                }),
                7 => problem.check((DType::BF16, 1.6e-2), choices, rng),
                _ => problem.check((DType::F32, 1e-5), choices, rng),
            }
            if turn % 8 == 0 {
                problem.check_transforms(choices, rng);
            }
        }
    }
}

#[test]
fn random_convolutions_agree_with_f64() {
    check_many(160, convolution);
}

#[test]
fn random_poolings_and_resizings_agree_with_f64() {
    check_many(160, pooling);
}

#[test]
fn random_norms_and_variances_agree_with_f64() {
    check_many(100, normalisation);
}

#[test]
fn convolutions_that_fill_tensor_cores_agree_with_f64_in_each_precision() {
    #[rustfmt::skip]
    const PRECISIONS: [(Precision, DType, f64); 4] = [
        (Precision::Strict, DType::F32, 1e-5), (Precision::F32, DType::F32, 1e-5),
        (Precision::Fast, DType::F32, 2e-3), (Precision::Mixed, DType::F16, 2e-3),
    ];
    for device in both() {
        let (choices, rng) = (&mut StdRng::seed_from_u64(0), &Generator::new(0, &device));
        let batch = if device.is_gpu() && !is_software(&device) { 96 } else { 1 };
        let options = ConvOptions::new().padding(1).stride([2, 1]);
        let op = move |inputs: &[Tensor]| {
            inputs[0].conv2d(&inputs[1], Some(&inputs[2]), &options).tanh()
        };
        let shapes = vec![vec![batch, 44, 27, 25], vec![68, 44, 3, 3], vec![68]];
        let scaled =
            move |inputs: &[Tensor]| op(&[&inputs[0] / 16, inputs[1].clone(), inputs[2].clone()]);
        let problem = Problem { name: "a wide convolution".into(), shapes, op: Box::new(scaled) };
        for (precision, dtype, tolerance) in PRECISIONS {
            with_precision(precision, || problem.check((dtype, tolerance), choices, rng));
        }
    }
}

#[test]
fn a_nan_reaches_only_the_results_that_depend_on_it() {
    for device in both() {
        for (groups, channels) in [(1, 16), (16, 1)] {
            let rng = &Generator::new(0, &device);
            let x =
                Tensor::randn([1, 16, 7, 7], rng).slice_assign(tapegrad::s![0, 5, 3, 3], f64::NAN);
            let weight = Tensor::randn([16, channels, 3, 3], rng);
            let options = ConvOptions::new().stride(2).padding(1).groups(groups);
            for convolve in [Tensor::conv2d, Tensor::conv_transpose2d] {
                let exact = convolve(&in_f64(&x), &in_f64(&weight), None, &options);
                assert_close(&convolve(&x, &weight, None, &options), &exact, 1e-5, "around a NaN");
            }
        }
    }
}

#[test]
fn an_infinite_weight_meets_padding_but_not_what_lies_outside_a_transposed_input() {
    for device in both() {
        for (groups, inputs, outputs) in [(1, 4, 4), (1, 3, 3), (8, 1, 1), (3, 2, 2)] {
            let rng = &Generator::new(0, &device);
            let x = Tensor::randn([2, groups * inputs, 5, 6], rng);
            let weight = Tensor::randn([groups * outputs, inputs, 3, 3], rng)
                .slice_assign(tapegrad::s![1, 0, 0, 2], f64::INFINITY);
            let options = ConvOptions::new().padding(1).groups(groups);
            for convolve in [Tensor::conv2d, Tensor::conv_transpose2d] {
                let exact = convolve(&in_f64(&x), &in_f64(&weight), None, &options);
                assert_close(
                    &convolve(&x, &weight, None, &options),
                    &exact,
                    1e-5,
                    "at the borders",
                );
            }
        }
    }
}

#[test]
fn long_windows_and_large_enlargements_lose_no_term() {
    for device in both() {
        let tenths = |shape: [usize; 4]| Tensor::full(shape, 0.1, &device).contiguous();
        let pooled = tenths([1, 1, 1001, 1001]).adaptive_avg_pool2d(2);
        assert_close(&pooled, &tenths([1, 1, 2, 2]), 1e-5, "a mean");
        let pixel = tenths([1, 1, 1, 1]).requires_grad();
        let enlarged = pixel.interpolate([1000, 1000], Interpolation::Bilinear);
        let grads = (enlarged * 0.1).sum(..).backward();
        assert_close(&grads[&pixel], &(&pixel * 1e6), 1e-5, "a gradient");
    }
}

#[test]
fn variances_survive_outliers_large_means_and_the_ends_of_the_range() {
    for device in both() {
        let noise = Tensor::randn([40_000, 4], &Generator::new(0, &device));
        // Any of these may be taken for typical of its neighbours.
        let spiked = (Tensor::arange(0, 40_000, 1, &device) % 7)
            .eq(0)
            .unsqueeze(1)
            .where_(&noise + 1e5, &noise);
        let early = noise.slice_assign(tapegrad::s![0], 1e6);
        for x in
            [spiked, early, &noise + 1e6, &noise * 1e-30, &noise * 5e37, noise.zeros_like() + 1e30]
        {
            for (x, axis) in [(x.clone(), 0), (x.t().contiguous(), 1), (x.narrow(0, 0, 9), 0)] {
                assert_close(&x.std(axis, 1), &in_f64(&x).std(axis, 1), 2e-6, "std");
            }
        }
    }
}

#[test]
fn the_first_maximum_or_the_first_nan_gets_a_windows_gradient() {
    let (nan, low) = (f32::NAN, f32::NEG_INFINITY);
    let options = PoolOptions::new(3).stride(2).padding(1);
    let cases = [
        ([low, low, 2.0, 2.0, 1.0, 2.0], options.clone(), [1.0, 0.0, 1.0, 1.0, 0.0, 0.0]),
        ([9.0, nan, nan, 5.0, nan, 7.0], options.clone(), [0.0, 2.0, 0.0, 0.0, 1.0, 0.0]),
        ([low; 6], options.dilation(2), [0.0, 2.0, 0.0, 0.0, 0.0, 0.0]),
    ];
    for device in both() {
        for (values, options, expected) in &cases {
            let x = vector(values, &device).reshape([1, 1, 6]);
            let gradient = |x: &Tensor| grad(|x: &Tensor| x.max_pool1d(options).sum(..))(x);
            // Under `vmap` the definition runs.
            assert_values(&gradient(&x), expected, 0.0);
            assert_values(&vmap(gradient)(&x.unsqueeze(0)), expected, 0.0);
        }
    }
}
