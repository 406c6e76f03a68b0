//! bf16, as the dtype of a model and as that of mixed precision.

use tapegrad::DType::{BF16, F16, F32};
use tapegrad::autograd::{grad, gradcheck, jvp, vmap};
use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, ConvOptions, nn};

use super::mixed::{OPS, all_in_f64, check_a_gpts_loss_curve, results};
use crate::support::*;

/// Half the gap between 1 and the next bf16, and a little for the f32 arithmetic before it.
const ONE_ROUNDING: f64 = 4e-3;
const SEVERAL_ROUNDINGS: f64 = 3e-2;

fn mixed<R>(body: impl FnOnce() -> R) -> R {
    with_precision(Precision::MixedBf16, body)
}

/// f32 values that bf16 holds exactly.
fn exact(shape: &[usize], rng: &Generator) -> Tensor {
    Tensor::randn(shape, rng).to_dtype(BF16).to_dtype(F32)
}

#[test]
fn mixed_ops_give_bf16_for_f16_and_need_no_loss_scale() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let [x, w] = [(); 2].map(|()| exact(&[4, 4], &rng) * 0.5);
        for ((name, op, dtype), given) in OPS.iter().flat_map(|op| [(op, F32), (op, BF16)]) {
            let (inputs, context) = ([x.to_dtype(given), w.clone()], format!("{name} of {given}"));
            // Far under the least f16.
            let upstream = exact(op(&x, &w).shape(), &rng) * 2f64.powi(-70);
            let forward = |inputs: &[Tensor]| mixed(|| op(&inputs[0], &inputs[1]));
            let found = results(forward, &inputs, &upstream);
            let dtypes = [if *dtype == F16 { BF16 } else { F32 }, given, F32];
            assert_eq!(Vec::from_iter(found.iter().map(Tensor::dtype)), dtypes, "{context}");
            for (found, expected) in
                found.iter().zip(results(forward, &all_in_f64(&inputs), &upstream))
            {
                assert_close(found, &expected, SEVERAL_ROUNDINGS, &context);
            }
            gradcheck(forward, &inputs).expect(&context);
        }
    }
}

#[test]
fn transforms_compose_with_it() {
    let rng = Generator::new(0, &Device::cpu());
    let inputs = [&[3, 4, 4][..], &[4, 4], &[4, 4]].map(|shape| exact(shape, &rng) * 0.5);
    let attention: super::mixed::Op =
        |x, w| x.scaled_dot_product_attention(w, x, &AttentionOptions::new());
    for (name, op) in
        OPS.map(|(name, op, _)| (name, op)).into_iter().chain([("attention", attention)])
    {
        let transformed = |inputs: &[Tensor]| {
            let [batch, w, tangent] = inputs else { unreachable!() };
            let loss =
                |x: &Tensor, w: &Tensor| mixed(|| op(x, w)).to_dtype(w.dtype()).sin().sum(..);
            let slope = |w: &Tensor| grad(|w: &Tensor| loss(&batch.select(0, 0), w))(w);
            [vmap(|x: &Tensor| grad(|w: &Tensor| loss(x, w))(w))(batch), jvp(slope)(w, tangent).1]
        };
        for (found, expected) in transformed(&inputs).iter().zip(transformed(&all_in_f64(&inputs)))
        {
            assert_eq!(found.dtype(), F32, "{name}");
            assert_close(found, &expected, SEVERAL_ROUNDINGS, name);
        }
    }
}

#[test]
fn it_leaves_f16_alone_and_shares_no_copy_with_it() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let [x, w] = [(); 2].map(|()| Tensor::randn([4, 4], &rng));
        let halves = [&x, &w].map(|own| own.to_dtype(F16));
        for (name, op, _) in OPS {
            let (inside, outside) =
                (mixed(|| op(&halves[0], &halves[1])), op(&halves[0], &halves[1]));
            assert_eq!(inside.dtype(), F16, "{name}");
            assert_close(&inside, &outside, 0.0, name);
        }
        refuses("matmul: the dtypes differ", || mixed(|| x.matmul(&halves[1])));
        let (x, w) = (x.requires_grad(), w.requires_grad());
        let held = with_precision(Precision::Mixed, || x.matmul(&w));
        device.flush();
        assert_eq!([held.dtype(), mixed(|| x.matmul(&w)).dtype()], [F16, BF16]);
    }
}

/// Large enough for tensor cores, and with rows that are aligned or not.
#[test]
fn products_round_once_over_the_whole_range() {
    for device in both() {
        let (rng, side) =
            (Generator::new(0, &device), if is_software(&device) { 208 } else { 808 });
        let check = |name: &str, shapes: [&[usize]; 2], op: &dyn Fn(&[Tensor]) -> Tensor| {
            let inputs = [0, 1]
                .map(|at| (exact(shapes[at], &rng) * 2f64.powi([60, -80][at])).to_dtype(BF16));
            let upstream = exact(op(&inputs).shape(), &rng);
            let expected = results(op, &all_in_f64(&inputs), &upstream);
            for (found, expected) in results(op, &inputs, &upstream).iter().zip(&expected) {
                assert_eq!(found.dtype(), BF16, "{name}");
                assert_close(found, expected, ONE_ROUNDING, name);
            }
        };
        for [m, k, n] in [[side; 3], [side + 1, side + 3, side + 5]] {
            check("matmul", [&[m, k], &[k, n]], &|x| x[0].matmul(&x[1]));
        }
        let convolution = |x: &[Tensor]| x[0].conv2d(&x[1], None, &ConvOptions::new().padding(1));
        check("conv2d", [&[side / 100, 32, 24, 24], &[40, 32, 3, 3]], &convolution);
    }
}

#[test]
fn an_output_head_keeps_its_logits_unrounded() {
    for device in both() {
        let rng = Generator::new(0, &device);
        // In bf16, logits near 256 would be whole numbers.
        let inputs = [[20, 8], [50, 8]]
            .map(|shape| exact(&shape, &rng).slice_assign(s![.., 0], 16).to_dtype(BF16));
        let labels = Tensor::randint(0, 50, [20], &rng);
        let loss = |x: &[Tensor]| {
            nn::linear_cross_entropy(&x[0], &x[1], None, &labels.to_device(x[0].device()))
        };
        let upstream = Tensor::ones([], &device);
        let (found, expected) =
            (results(loss, &inputs, &upstream), results(loss, &all_in_f64(&inputs), &upstream));
        assert_eq!(Vec::from_iter(found.iter().map(Tensor::dtype)), [BF16; 3]);
        assert_close(&found[0], &expected[0], ONE_ROUNDING, "the loss");
        assert_close(&found[2], &expected[2], 2.0 * ONE_ROUNDING, "the weight's gradient");
    }
}

#[test]
fn a_gpts_loss_curve_stays_within_a_hundredth_of_f32s() {
    [F32, BF16].into_iter().for_each(|dtype| check_a_gpts_loss_curve(Precision::MixedBf16, dtype));
}

#[test]
fn a_convolution_adds_its_bias_before_it_rounds() {
    for device in both() {
        let of = |values: &[f32], shape: &[usize]| {
            Tensor::from_slice(values, shape, &device).to_dtype(BF16).requires_grad()
        };
        let (x, weight, bias) =
            (of(&[256.0, 1.0], &[1, 2]), of(&[1.0; 2], &[1, 1, 2]), of(&[-256.0], &[1]));
        let conv = |x: &Tensor| x.conv1d(&weight, Some(&bias), &ConvOptions::new());
        let (output, tangent) = jvp(conv)(&x, &x.ones_like());
        assert_eq!(
            (output.dtype(), doubles(&output), doubles(&tangent)),
            (BF16, vec![1.0], vec![2.0])
        );
        assert_eq!(doubles(&vmap(conv)(&x.unsqueeze(0))), [1.0]);
        let gradients = conv(&x).sum(..).backward();
        assert_eq!(
            [&x, &weight, &bias].map(|own| doubles(&gradients[own])).concat(),
            [1.0, 1.0, 256.0, 1.0, 1.0]
        );
    }
}
