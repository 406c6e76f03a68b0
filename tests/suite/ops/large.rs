//! Kernels on more than the op table's samples reach: whole workgroups, every option, and values far apart.

use tapegrad::autograd::vjp;
use tapegrad::prelude::*;
use tapegrad::{GridPadding, GridSampleOptions, Interpolation, nn};

use super::table::upstream;
use crate::support::*;

/// The result and the gradients of `op`, against those of its definition in f64.
#[track_caller]
fn assert_as_defined(
    op: impl Fn(&[Tensor]) -> Tensor,
    inputs: &[Tensor],
    tolerance: f64,
    context: &str,
) {
    let evaluate = |inputs: Vec<Tensor>| {
        let inputs = inputs.map_leaves(Tensor::requires_grad);
        let output = op(&inputs);
        let gradients = (&output * upstream(&output)).sum(..).backward();
        Vec::from_iter(inputs.iter().map(|x| gradients[x].clone()).chain([output]))
    };
    let expected = evaluate(inputs.iter().map(in_f64).collect());
    for device in both() {
        let actual = evaluate(inputs.iter().map(|x| x.to_device(&device)).collect());
        actual
            .iter()
            .zip(&expected)
            .for_each(|(actual, expected)| assert_close(actual, expected, tolerance, context));
    }
}

#[test]
fn grid_sample_follows_its_definition_with_every_option() {
    use {GridPadding::*, Interpolation::*};
    let rng = Generator::new(0, &Device::cpu());
    let shapes: [(&[usize], &[usize]); 3] = [
        (&[2, 3, 6, 9], &[2, 13, 23, 2]),
        (&[1, 9, 4, 1, 5], &[1, 5, 6, 11, 3]),
        (&[3, 1, 7], &[3, 90, 1]),
    ];
    for (first, mode) in [Nearest, Bilinear, Bicubic].into_iter().enumerate() {
        for (second, padding) in [Zeros, Border, Reflection].into_iter().enumerate() {
            for aligns_corners in [false, true] {
                // Each pair of options meets each number of axes, since all their shaders would take long.
                let (image, grid) = shapes[(first + second + usize::from(aligns_corners)) % 3];
                let options = GridSampleOptions::new(mode)
                    .padding_mode(padding)
                    .align_corners(aligns_corners);
                let inputs = [Tensor::randn(image, &rng), 1.5 * Tensor::randn(grid, &rng)];
                assert_as_defined(
                    |x| x[0].grid_sample(&x[1], options.clone()),
                    &inputs,
                    2e-5,
                    &format!("{options:?}"),
                );
            }
        }
    }
}

#[test]
fn a_pixel_that_all_points_read_gets_the_same_gradient_on_every_run_at_any_scale() {
    const POINTS: usize = 70_000;
    let scales = [1e-30, 1.0, 1e30];
    for device in both() {
        let (image, grid) =
            (Tensor::ones([1, 3, 2, 2], &device), Tensor::full([1, 1, POINTS, 2], 0.25, &device));
        let terms = Tensor::randn([POINTS], &Generator::new(0, &device)) + 0.5;
        let weights = vector(&scales, &device).reshape([1, 3, 1, 1]) * &terms;
        let gradient = |weights: &Tensor| {
            vjp(|x: &Tensor| x.grid_sample(&grid, Interpolation::Bilinear))(&image).1(weights)
        };
        let first = gradient(&weights);
        assert_eq!(read(&first), read(&gradient(&weights)));
        for (channel, scale) in scales.into_iter().enumerate() {
            let total = f64::from(scale) * doubles(&terms).iter().sum::<f64>();
            assert_values(
                &first.select(1, channel),
                &[1.0, 3.0, 3.0, 9.0].map(|share| share * total / 16.0),
                1e-5,
            );
        }
        for bad in [f32::NAN, f32::INFINITY] {
            let spoiled = gradient(&weights.slice_assign(s![0, 1, 0, 5], bad));
            assert_eq!(spoiled.isfinite().sum([0, 2, 3]).to_vec::<i64>().unwrap(), [4, 0, 4]);
        }
    }
}

#[test]
fn ctc_follows_its_definition_over_more_states_than_threads() {
    let rng = Generator::new(0, &Device::cpu());
    let (logits, targets) =
        (Tensor::randn([330, 3, 6], &rng), Tensor::randint(1, 6, [3, 150], &rng));
    let loss = |x: &[Tensor]| {
        let [steps, lengths] =
            [[330, 290, 7], [150, 129, 2]].map(|each| Tensor::from_indices(&each, x[0].device()));
        let each = nn::CtcLoss::new().reduction(nn::Reduction::None);
        each.forward(&x[0].log_softmax(-1), &targets.to_device(x[0].device()), &steps, &lengths)
    };
    // The lattice holds logarithms of about 500, which f32 rounds by 3e-5.
    assert_as_defined(loss, &[logits], 3e-4, "ctc");
}

#[test]
fn ranks_and_counts_of_long_rows_are_those_of_a_sort() {
    for device in both() {
        let rng = Generator::new(0, &device);
        for (rows, size, end) in [(3, 70_001, 3000), (40, 300, 1 << 20), (1, 40_000, 7)] {
            let x = Tensor::randint(0, end, [rows, size], &rng);
            let (sorted, order) = x.float().sort(1, false);
            for k in [1, size / 3, size] {
                let (values, positions) = x.float().kthvalue(k, 1);
                assert_eq!(
                    (doubles(&values), doubles(&positions)),
                    (doubles(&sorted.select(1, k - 1)), doubles(&order.select(1, k - 1)))
                );
            }
            let mut counts = vec![0; end as usize];
            x.to_vec::<i64>().unwrap().into_iter().for_each(|value| counts[value as usize] += 1);
            assert_eq!(x.bincount(counts.len()).to_vec::<i64>().unwrap(), counts);
        }
    }
}

#[test]
fn large_values_and_ranks_lose_nothing_to_f32() {
    for device in both() {
        let ranks = Tensor::arange(0.0, 101.0, 1.0, &device);
        assert_eq!(read(&ranks.masked_fill(&ranks.gt(60), f32::INFINITY).quantile(0.6, 0)), [60.0]);
        let many = Tensor::ones([1], &device).expand([(1 << 24) + 1]);
        refuses("f32 cannot rank 16777217 values", || many.nanquantile(0.5, 0));

        let ends = Tensor::from_slice(&[i64::MIN, i64::MAX], [2], &device);
        assert!(!ends.isclose(ends.flip(0), 1e-5, 0.0).any(0).item::<bool>().unwrap());
        let x = vector(&[100.0, -100.0], &device).requires_grad();
        assert_eq!(read(&x.i1().sum(0).backward()[&x]), [f32::INFINITY; 2]);
    }
}
