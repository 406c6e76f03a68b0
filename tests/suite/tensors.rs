//! Shapes, dtypes, sizes and random numbers.

use rand::prelude::*;
use tapegrad::nn;
use tapegrad::prelude::*;

use crate::support::*;

fn counting(shape: &[usize], device: &Device) -> Tensor {
    Tensor::from_slice(
        &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>(),
        shape,
        device,
    )
}

/// The coordinates of each position, in row-major order.
fn coordinates(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |prefixes, &size| {
        prefixes
            .iter()
            .flat_map(|prefix| (0..size).map(move |at| [&prefix[..], &[at]].concat()))
            .collect()
    })
}

fn position(coordinates: &[usize], shape: &[usize]) -> usize {
    coordinates.iter().zip(shape).fold(0, |position, (at, size)| position * size + at % size)
}

#[test]
fn random_chains_of_views_and_reductions_match_plain_indexing() {
    for device in both() {
        let mut choices = StdRng::seed_from_u64(0);
        for _ in 0..60 {
            let shape: Vec<usize> =
                (0..choices.random_range(1..5)).map(|_| choices.random_range(1..9)).collect();
            let mut x = counting(&shape, &device);
            let mut expected = x.to_vec::<i32>().unwrap();
            for _ in 0..5 {
                let old = x.shape().to_vec();
                let (axis, other) =
                    (choices.random_range(0..old.len()), choices.random_range(0..old.len()));
                let (start, step) =
                    (choices.random_range(0..old[axis]), choices.random_range(1..3usize));
                let kind = choices.random_range(0..4);
                x = match kind {
                    0 => x.transpose(axis, other),
                    1 => x.slice([vec![(..).into(); axis], s![start..;step].into()].concat()),
                    2 => x.narrow(axis, 0, 1).expand(&old),
                    _ => x.flatten(axis.min(other), axis.max(other)).unsqueeze(0),
                };
                let source = |mut at: Vec<usize>| {
                    match kind {
                        0 => at.swap(axis, other),
                        1 => at[axis] = start + at[axis] * step,
                        2 => at[axis] = 0,
                        _ => return expected[position(&at, x.shape())],
                    }
                    expected[position(&at, &old)]
                };
                expected = coordinates(x.shape()).into_iter().map(source).collect();
            }
            assert_eq!(x.to_vec::<i32>().unwrap(), expected, "{x:?}");

            let axes: Vec<_> = (0..x.ndim()).filter(|_| choices.random()).collect();
            let sums = x.sum_keepdim(&axes);
            let mut totals = vec![0; sums.numel()];
            for (at, value) in coordinates(x.shape()).iter().zip(&expected) {
                totals[position(at, sums.shape())] += value;
            }
            assert_eq!(sums.to_vec::<i32>().unwrap(), totals, "{x:?} over {axes:?}");
        }
    }
}

#[test]
fn slices_follow_python() {
    let x = counting(&[6], &Device::cpu());
    let taken = |entries: [tapegrad::Slice; 1]| x.slice(entries).to_vec::<i32>().unwrap();
    assert_eq!(taken(s![1..-1]), [1, 2, 3, 4]);
    assert_eq!(taken(s![-100..100;4]), [0, 4]);
    assert_eq!(taken(s![..=-2]), [0, 1, 2, 3, 4]);
    assert_eq!(taken(s![4..=-1]), [4, 5]);
    assert!(taken(s![4..2]).is_empty());
    assert!(x.slice(s![-2]).shape().is_empty());
}

#[test]
fn rank_twelve_works() {
    for device in both() {
        let x = counting(&[2; 12], &device).permute([11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0]);
        let bit_reversed: Vec<_> =
            (0..4096u32).map(|i| (i.reverse_bits() >> 20) as i32 + 1).collect();
        assert_eq!((&x + 1).to_vec::<i32>().unwrap(), bit_reversed);
        assert_eq!(x.max([0, 2, 4, 6, 8, 10]).min(..).item::<i32>().unwrap(), 0b0101_0101_0101);
    }
}

#[test]
fn scalars_are_tensors() {
    for device in both() {
        let x = Tensor::from_slice(&[3.0f32], [], &device).requires_grad();
        let y = (&x * &x).sum(0).max(-1).mean(..) * x.softmax(0).t();
        assert!(y.shape().is_empty() && y.flatten(0, -1).shape() == [1]);
        assert_eq!((y.item::<f32>().unwrap(), read(&y.backward()[&x])), (9.0, vec![6.0]));
        assert_eq!(x.argmax(0).item::<i32>().unwrap(), 0);
    }
}

#[test]
fn empty_tensors_go_forward_and_backward() {
    for device in both() {
        let [x, a, weight] =
            [&[0, 3][..], &[2, 0], &[3]].map(|shape| Tensor::ones(shape, &device).requires_grad());
        let (exp, product) = (x.exp(), a.matmul(&x));
        assert_eq!(
            (exp.shape(), read(&exp.sum(..)), read(&exp.sum(0))),
            (&[0, 3][..], vec![0.0], vec![0.0; 3])
        );
        assert_eq!((product.shape(), read(&product)), (&[2, 3][..], vec![0.0; 6]));
        assert!(x.mean(..).item::<f32>().unwrap().is_nan());
        assert_eq!(read(&a.linear(&x.t(), Some(&weight))), [1.0; 6]);

        let fused = x.rms_norm(&weight, 1e-6).softmax(0).swiglu(&x).log_softmax(1);
        let labels = Tensor::from_slice::<i32>(&[], [0], &device);
        let losses =
            nn::CrossEntropyLoss::new().reduction(nn::Reduction::Sum).forward(&fused, &labels);
        let grads =
            (exp.sum(..) + product.sum(..) + losses + weight.narrow(0, 3, 0).sum(..)).backward();
        assert_eq!((grads[&x].shape(), grads[&a].shape()), (&[0, 3][..], &[2, 0][..]));
        assert_eq!(read(&grads[&weight]), [0.0; 3]);
    }
}

#[test]
fn dtypes_promote_as_in_pytorch() {
    for device in both() {
        let bytes = Tensor::from_slice(&[200u8, 100, 7], [3], &device);
        let ints = Tensor::from_slice(&[i32::MAX, -7, 16_777_217], [3], &device);
        assert_eq!((&bytes + 100).to_vec::<u8>().unwrap(), [44, 200, 107]);
        assert_eq!((&bytes - &ints).to_vec::<i32>().unwrap(), [200 - i32::MAX, 107, -16_777_210]);
        assert_eq!((&ints + 1).to_vec::<i32>().unwrap(), [i32::MIN, -6, 16_777_218]);
        assert_eq!(read(&(&bytes / 8)), [25.0, 12.5, 0.875]);
        assert_eq!(read(&(&bytes * 0.5)), [100.0, 50.0, 3.5]);
        assert_eq!((&bytes + ints.slice(s![1])).dtype(), DType::U8);
        assert_eq!(
            (bytes.sum(..).item::<i32>().unwrap(), bytes.max(..).item::<u8>().unwrap()),
            (307, 200)
        );
        assert_eq!(ints.abs().minimum(9).to_vec::<i32>().unwrap(), [9, 7, 9]);
        let (large, odd) = (bytes.gt(50), bytes.ne(200));
        assert_eq!((&large + &odd).to_vec::<bool>().unwrap(), [true; 3]);
        assert_eq!((large * odd).sum(..).item::<i32>().unwrap(), 1);
    }
    let wide = Tensor::from_slice(&[0.1f64], [1], &Device::cpu());
    assert_eq!((&wide + 0.2).to_vec::<f64>().unwrap(), [0.1 + 0.2]);
    assert_eq!((Tensor::ones([1], wide.device()) * wide.sum(..)).dtype(), DType::F32);
}

#[test]
fn casts_are_the_same_everywhere() {
    for device in both() {
        let x = vector(&[-1.9, 0.5, 300.7, 3e9, -3e9, f32::NAN, -0.0], &device);
        assert_eq!(
            x.to_dtype(DType::I32).to_vec::<i32>().unwrap(),
            [-1, 0, 300, i32::MAX, i32::MIN, 0, 0]
        );
        assert_eq!(x.to_dtype(DType::U8).to_vec::<u8>().unwrap(), [255, 0, 44, 255, 0, 0, 0]);
        assert_eq!(
            x.to_dtype(DType::Bool).to_vec::<bool>().unwrap(),
            [true, true, true, true, true, true, false]
        );
    }
}

#[test]
fn bytes_need_no_alignment() {
    for device in both() {
        let x = Tensor::from_slice(&[1u8, 2, 3, 4, 5, 6, 7], [7], &device);
        assert_eq!(x.slice(s![1..6]).to_vec::<u8>().unwrap(), [2, 3, 4, 5, 6]);
        assert_eq!((x.slice(s![1..;2]) * x.slice(s![4..])).to_vec::<u8>().unwrap(), [10, 24, 42]);
    }
}

#[test]
fn division_and_roots_are_exact_where_the_answer_is() {
    for device in both() {
        let values: Vec<_> = (1..4000).map(|i| i as f32).chain([3e38]).collect();
        let (x, y) = (vector(&values, &device), vector(&values, &device));
        assert_eq!(read(&(&x / &y)), vec![1.0; values.len()], "on {device}");
        assert_eq!(read(&x.slice(s![..-1]).square().sqrt()), values[..3999], "on {device}");
    }
}

#[test]
fn long_sums_stay_accurate_along_any_axis() {
    for device in both() {
        let x = Tensor::rand([3_000_000], &Generator::new(0, &device));
        let values = doubles(&x);
        assert_values(&x.sum(..), &[values.iter().sum()], 1e-6);
        assert_values(&x.max(..), &[values.iter().copied().fold(0.0, f64::max)], 0.0);
        for width in [3, 40] {
            let columns: Vec<f64> =
                (0..width).map(|j| values[j..].iter().step_by(width).sum()).collect();
            assert_values(&x.reshape((-1, width)).sum(0), &columns, 1e-6);
            let rows: Vec<f64> =
                values.chunks(values.len() / width).map(|row| row.iter().sum()).collect();
            assert_values(&x.reshape((width, -1)).sum(1), &rows, 1e-6);
        }
    }
}

#[test]
fn fused_rows_of_any_width_match_their_f64_definitions() {
    for device in both() {
        let rng = Generator::new(0, &device);
        for (rows, width) in [(700, 1), (67, 9), (5, 300), (2, 200_000), (1, (1 << 20) + 1)] {
            let labels = (Tensor::rand([rows], &rng) * width).to_dtype(DType::I32);
            let inputs = [&[rows, width][..], &[width], &[rows, width]]
                .map(|shape| Tensor::randn(shape, &rng));
            let results = |[x, weight, upstream]: [Tensor; 3]| {
                let (x, weight) = (x.requires_grad(), weight.requires_grad());
                let outputs = [
                    x.softmax(1),
                    x.rms_norm(&weight, 0.5),
                    nn::cross_entropy(&x, &labels.to_device(x.device())),
                ];
                let grads =
                    outputs.clone().map(|output| (output * upstream.exp()).sum(..).backward());
                [
                    &outputs[..],
                    &grads.each_ref().map(|grads| grads[&x].clone()),
                    &[grads[1][&weight].clone()],
                ]
                .concat()
            };
            let expected = results(inputs.each_ref().map(in_f64));
            for (index, (actual, expected)) in results(inputs).iter().zip(expected).enumerate() {
                assert_close(actual, &expected, 5e-6, &format!("result {index} at width {width}"));
            }
        }
    }
}

#[test]
fn work_may_exceed_one_grid_dimension() {
    const COUNT: usize = 65_535 * 256 + 1000;
    for device in both() {
        let x = Tensor::rand([COUNT, 1], &Generator::new(0, &device));
        let doubled = x.expand([COUNT, 2]).sum_keepdim(1);
        assert_eq!(doubled.eq(x * 2).sum(..).item::<i32>().unwrap(), COUNT as i32);
    }
}

#[test]
fn a_seed_gives_one_stream_on_every_device() {
    let draws = |device: &Device| {
        let rng = Generator::new(7 << 40, device);
        [Tensor::rand([5], &rng), Tensor::rand([5], &rng.clone()), Tensor::randn([100_001], &rng)]
    };
    let reference = draws(&Device::cpu());
    assert!(read(&reference[0]).iter().zip(read(&reference[1])).all(|(&a, b)| a != b));
    let normal = in_f64(&reference[2]);
    let moments = [1, 2, 4].map(|power| normal.pow(power).mean(..).item::<f64>().unwrap());
    assert!(
        moments[0].abs() < 0.015
            && (moments[1] - 1.0).abs() < 0.02
            && (moments[2] - 3.0).abs() < 0.15
    );
    for device in both() {
        for ((actual, expected), tolerance) in
            draws(&device).iter().zip(&reference).zip([0.0, 0.0, 1e-6])
        {
            assert_close(actual, expected, tolerance, "a draw");
        }
        // Across the carry into the counter's high word.
        let rng = Generator::from_state([1, u64::from(u32::MAX) - 1], &device);
        let resumed = Generator::from_state(rng.state(), &Device::cpu());
        assert_eq!(read(&Tensor::rand([16], &rng)), read(&Tensor::rand([16], &resumed)));
    }
}
