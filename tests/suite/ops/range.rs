//! Results that a dtype can hold, though squares or sums on the way to them would overflow or vanish.

use tapegrad::autograd::{vjp, vmap};
use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::support::*;

/// The value and a gradient of `op` at `x`, as they are and under `vmap`, against f64.
fn check(name: &str, x: &Tensor, op: impl Fn(&Tensor) -> Tensor) {
    let results = |op: &dyn Fn(&Tensor) -> Tensor, x: &Tensor| {
        let (output, pullback) = vjp(op)(x);
        // A wide row's gradients would otherwise be denormals, which a GPU may take for zeros.
        let upstream = Tensor::rand(output.shape(), &Generator::new(1, x.device())) * x.numel();
        [pullback(&upstream.to_dtype(output.dtype())), output]
    };
    let exact = results(&op, &in_f64(x));
    let batched = |x: &Tensor| vmap(&op)(&x.unsqueeze(0)).squeeze(0);
    for (result, exact) in
        [results(&op, x), results(&batched, x)].iter().flat_map(|own| own.iter().zip(&exact))
    {
        assert_close(result, exact, 2e-5, &format!("{name} of {:e}", doubles(x)[0]));
    }
}

fn batch_norm(x: &Tensor) -> Tensor {
    let layer = nn::BatchNorm::new(x.shape()[1], x.device()).eps(0.0);
    layer.affine(false).track_running_stats(false).forward(x)
}

#[test]
fn spreads_and_norms_hold_at_both_ends_of_the_range() {
    for device in both() {
        let normal = Tensor::randn([6, 12], &Generator::new(0, &device));
        for size in [1e20, 1e33, 1e-25] {
            let x = &(&normal * size).contiguous();
            check("std", x, |x| x.std(1, 1));
            check("norm", x, |x| x.norm(2.0, 0));
            check("3-norm", x, |x| x.norm(3.0, 1));
            check("-2-norm", x, |x| x.norm(-2.0, 1));
            check("normalize", x, |x| x.normalize(2.0, 1, 0.0));
            check("cdist", x, |x| x.narrow(0, 0, 2).cdist(&x.narrow(0, 2, 4), 2.0));
            check("rms_norm", x, |x| x.rms_norm(None, 0.0));
            check("layer_norm", x, |x| x.layer_norm(None, None, 0.0));
            check("BatchNorm", x, batch_norm);
            check("asinh", x, Tensor::asinh);
            check("atan2", x, |x| x.atan2(x.flip(0)));
        }
    }
}

#[test]
fn an_extreme_row_changes_no_bit_of_its_neighbours_norms() {
    for device in both() {
        let plain = Tensor::randn([5, 12], &Generator::new(0, &device));
        let mixed = plain.slice_assign(s![4], plain.select(0, 4) * 1e30);
        let [due, normed] = [plain, mixed].map(|x| x.layer_norm(None, None, 1e-12));
        assert_eq!(read(&normed.narrow(0, 0, 4)), read(&due.narrow(0, 0, 4)));
        assert_close(&normed, &due, 1e-5, "the extreme row");
    }
}

#[test]
fn means_hold_where_their_sums_would_not() {
    for device in both() {
        let uniform = Tensor::rand([2, 70_000], &Generator::new(0, &device));
        let large = (&uniform * 1e35).contiguous();
        check("mean", &large, |x| x.mean(1));
        check("std", &large, |x| x.std(1, 0));
        check("layer_norm", &large, |x| x.layer_norm(None, None, 1e-5));
        check("var", &(&uniform * 5e19).contiguous(), |x| x.var(1, 0));
        check("mean", &(&uniform * 1e-35).contiguous(), |x| x.mean(1));
        let peaks = (uniform.narrow(1, 0, 8) * 1e38 + 2e38).contiguous();
        check("avg_pool1d", &peaks, |x| x.avg_pool1d(4));
        check("adaptive_avg_pool1d", &peaks, |x| x.adaptive_avg_pool1d(3));
    }
}

#[test]
fn f64_holds_at_both_ends_of_its_own_range() {
    for size in [1e-200, 1e200, 3e307] {
        let x = Tensor::from_slice(&[3.0 * size, 4.0 * size], [2], &Device::cpu());
        for (result, due) in [(x.norm(2.0, 0), 5.0), (x.std(0, 0), 0.5), (x.mean(0), 3.5)] {
            assert_values(&(result / size), &[due], 1e-14);
        }
    }
}

#[test]
fn attention_on_the_cpu_averages_the_largest_values() {
    let zeros = Tensor::zeros([1, 1, 100, 4], &Device::cpu());
    let mean =
        zeros.scaled_dot_product_attention(&zeros, &zeros.full_like(1e38), &Default::default());
    assert_values(&mean, &[1e38; 400], 1e-6);
}

#[test]
fn a_huge_gradient_is_clipped_and_not_erased() {
    for device in both() {
        let params = [2, 2].map(|len| Param::new(Tensor::zeros([len], &device)));
        let mut gradients = Gradients::default();
        gradients.insert(&params[0], vector(&[3e25, 4e25], &device));
        gradients.insert(&params[1], vector(&[12e25, 0.0], &device));
        assert_values(&optim::clip_grad_norm(&params, &mut gradients, 13.0), &[13e25], 1e-6);
        assert_values(&gradients[&params[0]], &[3.0, 4.0], 1e-6);
    }
}

#[test]
fn an_rms_norms_epsilon_follows_the_dtype() {
    let of = |eps: f64| [1e-4, 2e-4].map(|x| x / (2.5e-8 + eps).sqrt());
    for device in both() {
        let (layer, x) = (nn::RmsNorm::new(2, &device), vector(&[1e-4, 2e-4], &device));
        assert_values(&layer.forward(&x), &of(f32::EPSILON.into()), 1e-6);
        layer.move_to(&Device::cpu()).unwrap();
        layer.cast_to(DType::F64);
        assert_values(&layer.forward(&in_f64(&x)), &of(f64::EPSILON), 1e-6);
        assert_values(&layer.eps(1e-7).forward(&in_f64(&x)), &of(1e-7), 1e-6);
    }
}
