//! Shapes, views, and how tensors print.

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
                let kind = choices.random_range(0..5);
                x = match kind {
                    0 => x.transpose(axis, other),
                    1 => x.slice([vec![(..).into(); axis], s![start..;step].into()].concat()),
                    2 => x.narrow(axis, 0, 1).expand(&old),
                    3 => x.flip(axis),
                    _ => x.flatten(axis.min(other), axis.max(other)).unsqueeze(0),
                };
                let source = |mut at: Vec<usize>| {
                    match kind {
                        0 => at.swap(axis, other),
                        1 => at[axis] = start + at[axis] * step,
                        2 => at[axis] = 0,
                        3 => at[axis] = old[axis] - 1 - at[axis],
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
                totals[position(at, sums.shape())] += i64::from(*value);
            }
            assert_eq!(sums.to_vec::<i64>().unwrap(), totals, "{x:?} over {axes:?}");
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
        assert_eq!(x.argmax(0).item::<i64>().unwrap(), 0);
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

        let fused = x.rms_norm(Some(&weight), 1e-6).softmax(0).swiglu(&x).log_softmax(1);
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
fn copies_of_permuted_views_are_exact_at_any_size_and_width() {
    let cases: [(&[usize], &[usize]); 6] = [
        (&[64, 128], &[1, 0]),
        (&[67, 45], &[1, 0]),
        (&[3, 33, 37], &[0, 2, 1]),
        (&[5, 7, 19], &[2, 0, 1]),
        (&[6, 8, 12], &[1, 0, 2]),
        (&[130, 3, 9], &[2, 1, 0]),
    ];
    for device in both() {
        for (shape, order) in cases {
            let permuted: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
            let source = |at: Vec<usize>| {
                let mut original = vec![0; at.len()];
                order.iter().zip(at).for_each(|(&axis, at)| original[axis] = at);
                (position(&original, shape) % 251) as f64
            };
            let expected: Vec<_> = coordinates(&permuted).into_iter().map(source).collect();
            for dtype in [DType::U8, DType::F16, DType::F32, DType::I64] {
                let x = (counting(shape, &device) % 251).to_dtype(dtype);
                assert_near(
                    &doubles(&x.permute(order)),
                    &expected,
                    0.0,
                    &format!("{x:?} as {order:?}"),
                );
            }
        }
    }
}

#[test]
fn parts_of_any_width_join_at_any_alignment() {
    for device in both() {
        for dtype in [DType::U8, DType::BF16, DType::I32, DType::I64] {
            for sizes in [[1, 2, 3], [16, 0, 32], [4, 6, 2]] {
                let x = counting(&[5, sizes.iter().sum()], &device).to_dtype(dtype);
                let joined = Tensor::cat(&x.split_with_sizes(sizes, 1), 1);
                assert_close(&joined, &x, 0.0, &format!("{dtype} in {sizes:?}"));
            }
        }
    }
}

#[test]
fn a_broadcast_batch_multiplies_like_a_stored_one() {
    for device in both() {
        let [one, two] = [1, 2].map(|batch| Tensor::ones([batch, 2, 2], &device).contiguous());
        assert_eq!(read(&one.expand([2, 2, 2]).matmul(&two)), [2.0; 8]);
    }
}

#[test]
fn display_shows_nested_lists() {
    for device in both() {
        let x = counting(&[2, 2, 2], &device) * 3 - 2;
        assert_eq!(x.to_string(), "[[[-2,  1],\n  [ 4,  7]],\n\n [[10, 13],\n  [16, 19]]]");
        assert_eq!(x.gt(0).slice(s![0, 0]).to_string(), "[false,  true]");
        assert_eq!(Tensor::full([], i64::MAX, &device).to_string(), "9223372036854775807");
        assert_eq!(Tensor::zeros([2, 0], &device).to_string(), "[]");
        let shown = |values: &[f32]| vector(values, &device).to_string();
        assert_eq!(shown(&[1.0, -20.0]), "[  1.0, -20.0]");
        assert_eq!(shown(&[0.5, f32::NAN, f32::NEG_INFINITY]), "[0.5000,    NaN,   -inf]");
        assert_eq!(shown(&[1.5e-7, 2.0]), "[1.5000e-7,  2.0000e0]");
        let third = Tensor::full([1], 1.0 / 3.0, &device).to_dtype(DType::BF16);
        assert_eq!(format!("{third:#.3}"), format!("Tensor(bf16 [1] on {device})\n[0.334]"));
    }
}

#[test]
fn display_shortens_what_is_large_and_shows_a_fault_in_place_of_values() {
    for device in both() {
        let large = counting(&[40, 100], &device).to_string();
        let lines: Vec<_> = large.lines().collect();
        assert_eq!(lines[0], "[[   0,    1,    2, ...,   97,   98,   99],");
        assert_eq!((lines.len(), lines[3]), (7, " ...,"));
        assert_eq!(lines[6], " [3900, 3901, 3902, ..., 3997, 3998, 3999]]");
        assert!(counting(&[1000], &device).to_string().lines().all(|line| line.len() <= 80));
        assert_eq!(
            Tensor::ones([1 << 40], &device).to_string(),
            "[1.0, 1.0, 1.0, ..., 1.0, 1.0, 1.0]"
        );
        let huge = counting(&[50_000], &device).expand([8, 50_000, 50_000]).to_string();
        assert!(huge.ends_with("49998, 49999]]]"), "{huge}");
        assert_eq!(Tensor::ones([2; 20], &device).to_string().lines().count(), 1);

        let faulted = counting(&[3], &device).index_select(0, &Tensor::full([1], 3, &device));
        assert!(faulted.to_string().contains("index 3 is out of range for size 3"), "{faulted}");
    }
}

#[test]
fn unique_takes_no_values_one_value_and_nans() {
    for device in both() {
        let cases: [(&[f32], &[i64]); 3] =
            [(&[], &[]), (&[4.0], &[1]), (&[2.0, 2.0, f32::NAN, f32::NAN], &[2, 1, 1])];
        for (values, counts) in cases {
            let x = vector(values, &device);
            for found in [x.unique(), x.unique_consecutive(), x.unsqueeze(1).unique_dim(0)] {
                let found = found.unwrap();
                assert_eq!(found.counts.to_vec::<i64>().unwrap(), counts);
                assert_eq!(
                    (found.values.numel(), found.inverse.numel()),
                    (counts.len(), x.numel())
                );
            }
        }
    }
}
