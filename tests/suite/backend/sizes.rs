//! Sizes at which kernels split their work, and the limits of devices.

use rand::prelude::*;
use tapegrad::prelude::*;
use tapegrad::{ConvOptions, ScatterReduction, nn};

use crate::support::*;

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
                    x.rms_norm(Some(&weight), 0.5),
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
        assert_eq!(doubled.eq(&x * 2).sum(..).item::<i64>().unwrap(), COUNT as i64);
        let padded = x.pad([0, 0, 1, 0], 0.0).cumsum(1).flip(0);
        assert_eq!(read(&padded.slice(s![..2])), read(&x.flip(0).slice(s![..2])));
    }
}

#[test]
fn forty_tensors_meet_under_webgpus_eight_bindings() {
    for device in both().into_iter().chain(weakest_gpu()) {
        let parts: Vec<_> = (0..40).map(|i| vector(&[i as f32], &device).requires_grad()).collect();
        let (joined, total) =
            (Tensor::cat(&parts, 0), parts[1..].iter().fold(parts[0].clone(), |sum, x| sum + x));
        assert!(read(&joined).into_iter().eq((0..40).map(|i| i as f32)));
        for result in [joined.sum(..), total] {
            assert_eq!(read(&result), [780.0]);
            let grads = result.backward();
            assert!(parts.iter().all(|part| read(&grads[part]) == [1.0]));
        }
    }
}

#[test]
fn lengths_past_a_subgroup_and_past_lavapipes_loops_lose_no_term() {
    for device in both() {
        for len in [33, 200_000] {
            let ones = vector(&vec![1.0; len], &device);
            assert_eq!(
                [ones.sum(..), ones.matmul(&ones)].map(|total| read(&total)),
                [[len as f32]; 2]
            );
            assert_values(&(&ones - 1).softmax(0), &vec![1.0 / len as f64; len], 1e-6);

            // One window of all values, and then as many windows as there are values.
            let x = ones.requires_grad();
            let windows = x.unfold(0, len, 1).sum(..) + x.unfold(0, 1, 1).sum(..);
            assert_eq!(read(&windows.backward()[&x]), vec![2.0; len]);
        }
    }
}

#[test]
fn long_scans_match_a_loop_along_any_axis() {
    for device in both() {
        let x = Tensor::rand([300_003], &Generator::new(0, &device));
        for width in [1, 3] {
            let mut expected = doubles(&x);
            (width..expected.len()).for_each(|i| expected[i] += expected[i - width]);
            let columns = x.reshape((-1, width));
            assert_values(&columns.cumsum(0), &expected, 1e-6);
            assert_values(&columns.t().cumsum(1).t(), &expected, 1e-6);
        }
        let factors = x.narrow(0, 0, 2000) * 0.02 + 0.99;
        let products = doubles(&factors).into_iter().scan(1.0, |product, x| {
            *product *= x;
            Some(*product)
        });
        assert_values(&factors.cumprod(0), &products.collect::<Vec<_>>(), 1e-5);
    }
}

#[test]
fn long_sorts_are_stable_and_put_nan_last() {
    let mut choices = StdRng::seed_from_u64(0);
    for (rows, len) in [(5, 64), (3, 65), (2, 1000), (1, 70_001)] {
        let pick = |_| {
            *[
                f32::NAN,
                -f32::NAN,
                -0.0,
                0.0,
                f32::INFINITY,
                choices.random_range(-9..9) as f32,
                choices.random(),
            ]
            .choose(&mut choices)
            .unwrap()
        };
        let values: Vec<f32> = (0..rows * len).map(pick).collect();
        for descending in [false, true] {
            let order_of = |row: &[f32]| {
                let mut order: Vec<_> = (0..len as i64).collect();
                order.sort_by(|&i, &j| {
                    let [a, b] = if descending { [j, i] } else { [i, j] }.map(|i| row[i as usize]);
                    a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
                });
                order
            };
            let expected: Vec<_> = values.chunks(len).flat_map(order_of).collect();
            for device in both() {
                let order =
                    Tensor::from_slice(&values, [rows, len], &device).argsort(1, descending);
                assert!(order.to_vec::<i64>().unwrap() == expected, "{len} on {device}");
            }
        }
    }
}

#[test]
fn repeated_indices_accumulate_in_gradients() {
    for device in both() {
        let table = vector(&[5.0, 6.0, 7.0], &device).requires_grad();
        let gradient = |indices: &[i32]| {
            let picked =
                table.index_select(0, &Tensor::from_slice(indices, [indices.len()], &device));
            read(&picked.sum(..).backward()[&table])
        };
        assert_eq!(gradient(&[1, 1, 2]), [0.0, 2.0, 1.0]);
        assert_eq!(gradient(&[1; 10_000]), [0.0, 10_000.0, 0.0]);
        assert_eq!(gradient(&[2; 300_000]), [0.0, 0.0, 300_000.0]);
    }
}

#[test]
fn crowded_scatters_match_a_loop_and_repeat_their_bits() {
    const SOURCES: usize = 30_000;
    const PLACES: usize = 500;
    for device in both() {
        let rng = Generator::new(0, &device);
        // Most go to the first few places, and some places get none.
        let index = (Tensor::rand([SOURCES], &rng).pow(8) * 400).to_dtype(DType::I64);
        let (source, target) =
            (Tensor::rand([SOURCES, 3], &rng), Tensor::zeros([PLACES, 3], &device));
        let [mut sums, mut peaks, mut lasts] = [(); 3].map(|()| vec![0.0; PLACES * 3]);
        for (place, row) in doubles(&index).into_iter().zip(doubles(&source).chunks(3)) {
            for (at, &value) in (3 * place as usize..).zip(row) {
                (sums[at], peaks[at], lasts[at]) = (sums[at] + value, value.max(peaks[at]), value);
            }
        }
        let added = read(&target.index_add(0, &index, &source));
        assert!((0..5).all(|_| read(&target.index_add(0, &index, &source)) == added));
        assert!(added.iter().zip(&sums).all(|(&got, due)| is_within(got.into(), *due, 2e-6 * due)));

        let each = index.unsqueeze(1).repeat([1, 3]);
        assert_values(&target.t().scatter_add(1, &each.t(), source.t()).t(), &sums, 2e-6);
        assert_values(
            &target.scatter_reduce(0, &each, &source, ScatterReduction::Max, true),
            &peaks,
            0.0,
        );
        assert_values(&target.scatter(0, &each, &source), &lasts, 0.0);
    }
}

#[test]
fn sparse_scatters_into_long_rows_match_a_loop() {
    const ROWS: usize = 37;
    const SOURCES: usize = 700;
    // No multiple of the positions that a thread takes.
    const PLACES: usize = 30_001;
    for device in both() {
        let rng = Generator::new(0, &device);
        // Crowds at both ends of each row, and few terms between.
        let shares = (Tensor::randn([ROWS, SOURCES], &rng) * 12).sigmoid();
        let index = (shares * PLACES).long().clamp(0, PLACES - 1);
        let source = Tensor::rand([ROWS, SOURCES], &rng);
        let [mut sums, mut peaks] = [(); 2].map(|()| vec![0.0; ROWS * PLACES]);
        for (i, (place, value)) in doubles(&index).into_iter().zip(doubles(&source)).enumerate() {
            let at = i / SOURCES * PLACES + place as usize;
            (sums[at], peaks[at]) = (sums[at] + value, value.max(peaks[at]));
        }
        let target = Tensor::zeros([ROWS, PLACES], &device).requires_grad();
        let grads = (target.take_along_dim(&index, 1) * &source).sum(..).backward();
        assert_values(&grads[&target], &sums, 2e-6);
        assert_values(
            &target.scatter_reduce(1, &index, &source, ScatterReduction::Max, true),
            &peaks,
            0.0,
        );
    }
}

#[test]
fn a_long_mask_selects_what_a_filter_does() {
    for device in both() {
        let x = Tensor::rand([300, 333], &Generator::new(0, &device));
        let expected: Vec<_> = read(&x).into_iter().filter(|&x| x < 0.25).collect();
        assert_eq!(read(&x.masked_select(&x.lt(0.25)).unwrap()), expected);
        let at = x.lt(0.25).nonzero().unwrap().unbind(1);
        assert_eq!(read(&x.index(&[&at[0], &at[1]])), expected);
        assert_eq!(x.gt(1).nonzero().unwrap().shape(), [0, 2]);
    }
}

#[test]
fn a_convolution_whose_windows_exceed_a_buffer_runs_in_parts() {
    const TAPS: usize = 600;
    const PADDING: usize = 7;
    // The first divides its batch and then its channels, and the second its length.
    for (device, shape) in
        weakest_gpu().iter().flat_map(|device| [(device, [2, 2, 30_000]), (device, [1, 1, 60_001])])
    {
        let x = Tensor::randint(0, 9, shape, &Generator::new(0, device))
            .to_dtype(DType::F32)
            .requires_grad();
        let factors = Tensor::arange(1.0, shape[1] as f64 + 1.0, 1.0, device).reshape([1, -1, 1]);
        let weight = factors.repeat([1, 1, TAPS]).requires_grad();
        let output = x.conv1d(&weight, None, &ConvOptions::new().padding(PADDING));
        let grads = output.sum(..).backward();

        // With a weight that is constant along its taps, all three are differences of running sums.
        let moving_sums = |x: &Tensor, padding: usize, width: usize| {
            let totals = in_f64(x).pad([padding + 1, padding], 0).cumsum(-1);
            totals.slice(s![..., width..]) - totals.slice(s![..., ..-(width as i64)])
        };
        let expected = [
            (moving_sums(&x, PADDING, TAPS) * in_f64(&factors)).sum_keepdim(1),
            moving_sums(&x, PADDING, output.shape()[2]).sum_keepdim(0),
            moving_sums(&output.ones_like(), TAPS - 1 - PADDING, TAPS) * in_f64(&factors),
        ];
        for (actual, expected) in [&output, &grads[&weight], &grads[&x]].into_iter().zip(expected) {
            assert_close(actual, &expected, 0.0, &format!("{shape:?}"));
        }
    }
}

#[test]
fn a_large_tables_gradient_sums_the_rows_that_were_picked() {
    let (rows, width, picks) = (4100, 130, [7, 4099, 7, 0, 2000, 7]);
    for device in both() {
        let table = Tensor::zeros([rows, width], &device).requires_grad();
        let upstream = Tensor::randn([picks.len(), width], &Generator::new(0, &device));
        let picked = table.index_select(0, &Tensor::from_slice(&picks, [picks.len()], &device));
        let mut expected = vec![0.0; rows * width];
        for (at, value) in doubles(&upstream).into_iter().enumerate() {
            expected[picks[at / width] as usize * width + at % width] += value;
        }
        assert_values(&(picked * &upstream).sum(..).backward()[&table], &expected, 1e-6);
    }
}
