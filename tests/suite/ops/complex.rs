//! What the op table does not show of complex numbers: promotion, edges, printing, files and training.

use std::f64::consts::PI;

use tapegrad::autograd::{checkpoint, grad, gradcheck, gradcheck_module, jacobian};
use tapegrad::prelude::*;
use tapegrad::{Complex, io, nn, optim};

use crate::support::*;

fn numbers(values: &[(f32, f32)], device: &Device) -> Tensor {
    Tensor::from_slice(
        &Vec::from_iter(values.iter().map(|&(re, im)| Complex::new(re, im))),
        [values.len()],
        device,
    )
}

#[test]
fn dtypes_promote_as_in_pytorch() {
    use DType::*;
    let of = |dtype, shape: &[usize]| Tensor::ones_as(shape, dtype, &Device::cpu());
    let cases: [(_, _, &[usize], _); 6] = [
        (F64, C64, &[2], C128),
        (I64, C64, &[2], C64),
        (BF16, C64, &[2], C64),
        (F32, C128, &[], C64),
        (I32, C128, &[], C128),
        (C64, F64, &[], C64),
    ];
    for (vector, other, shape, expected) in cases {
        assert_eq!(
            (of(vector, &[2]) * of(other, shape)).dtype(),
            expected,
            "{vector} and {other} {shape:?}"
        );
    }
    assert_eq!(
        (of(F64, &[2]) * Complex::new(0.0, 0.1)).to_vec::<Complex<f64>>().unwrap()[0].im,
        0.1
    );
    let (real, i) = (of(F32, &[2]), Complex::new(0, 1));
    refuses("f32 cannot hold a complex number", || real.slice_assign(s![0], i));
    for gpu in both().iter().skip(1) {
        refuses("c128 is for the CPU only", || Tensor::zeros_as([2], C128, gpu));
    }
}

#[test]
fn extreme_values_and_branch_cuts_are_right() {
    for device in both() {
        let z = numbers(&[(3e30, 4e30), (3e-30, -4e-30)], &device);
        assert_values(&(z.abs() / vector(&[5e30, 5e-30], &device)), &[1.0; 2], 1e-6);
        assert_values(&(&z / z.conj()), &[-0.28, 0.96, -0.28, -0.96], 1e-6);
        assert_values(&(z.sqrt().square() / &z), &[1.0, 0.0, 1.0, 0.0], 1e-6);
        let ends = numbers(&[(3e38, 3e38), (-1.2e-38, 0.0)], &device);
        let roots = ends.sqrt() / vector(&[1e19, 1e-19], &device);
        assert_values(&roots, &[1.902_976_7, 0.788_238_8, 0.0, 1.2f64.sqrt()], 1e-6);
        for (op, axis) in [
            (Tensor::asin as fn(&Tensor) -> Tensor, Complex::ONE),
            (Tensor::acos, Complex::ONE),
            (Tensor::asinh, Complex::<f32>::I),
        ] {
            gradcheck(|x| op(&(&x[0] * axis)), &[vector(&[2.0, -3.0], &device)]).unwrap();
        }
        let cut = numbers(&[(-4.0, 0.0), (-4.0, -0.0), (0.0, 0.0)], &device);
        assert_values(&cut.sqrt(), &[0.0, 2.0, 0.0, -2.0, 0.0, 0.0], 1e-6);
        assert_values(&cut.log(), &[4f64.ln(), PI, 4f64.ln(), -PI, -f64::INFINITY, 0.0], 1e-6);
        assert_values(&cut.pow(0), &[1.0, 0.0, 1.0, 0.0, 1.0, 0.0], 0.0);
        let far = numbers(&[(200.0, 1.0), (-200.0, 1.0)], &device);
        assert_values(
            &Tensor::stack(&[far.tanh(), far.sigmoid()], 0),
            &[1.0, 0.0, -1.0, 0.0, 1.0, 0.0, 0.0, 0.0],
            1e-6,
        );
        let small = numbers(&[(1e-10, 2e-10)], &device);
        for near_identity in [small.expm1(), small.log1p(), small.asin(), small.atanh()] {
            assert_values(&near_identity, &[1e-10, 2e-10], 1e-6);
        }
        let at_zero =
            grad(|z: &Tensor| (z.abs() + z.angle() + z.sgn().real()).sum(..))(&cut.narrow(0, 2, 1));
        assert_values(&at_zero, &[0.0; 2], 0.0);
    }
}

#[test]
fn they_print_as_numbers() {
    for device in both() {
        assert_eq!(
            numbers(&[(1.0, -2.5), (-10.0, 0.0)], &device).to_string(),
            "[  1.0000-2.5000i, -10.0000+0.0000i]"
        );
    }
}

#[test]
fn a_loss_must_be_real_and_a_jacobian_too() {
    let z = numbers(&[(1.0, 2.0)], &Device::cpu());
    refuses("the loss must be real", || z.requires_grad().sum(..).backward());
    refuses("must return a float, not c64", || grad(|z: &Tensor| z.sum(..))(&z));
    refuses("does not take complex values", || jacobian(|z: &Tensor| z.abs())(&z));
}

#[test]
fn products_are_not_rounded_by_mixed_precision_and_checkpoints_replay_them() {
    for device in both() {
        let z = Tensor::randn_as([4, 4], DType::C64, &Generator::new(0, &device));
        let loss =
            |z: &Tensor| Tensor::einsum("ij,kj", &[z.matmul(z).exp(), z.conj()]).abs().sum(..);
        let expected = grad(loss)(&z);
        assert_close(
            &with_precision(Precision::Mixed, || grad(loss)(&z)),
            &expected,
            1e-6,
            "mixed",
        );
        assert_close(&grad(|z| checkpoint(|| loss(z)))(&z), &expected, 0.0, "replayed");
    }
}

/// PyTorch's optimizers see a complex parameter as its two parts.
#[test]
fn a_complex_parameter_trains_and_resumes_as_its_parts_do() {
    type Step = Box<dyn FnMut(&dyn Fn() -> Tensor)>;
    type Make = fn(&Param) -> Step;
    fn stepping(param: &Param, mut optimizer: impl Optimizer + 'static) -> Step {
        let param = param.clone();
        Box::new(move |loss| {
            let mut gradients = loss().backward();
            _ = optim::clip_grad_norm(&param, &mut gradients, 3.0);
            optimizer.step(&gradients);
        })
    }
    let optimizers: [Make; 6] = [
        |param| stepping(param, optim::Sgd::new(param, 0.1).momentum(0.9)),
        |param| stepping(param, optim::AdamW::new(param, 0.1)),
        |param| stepping(param, optim::RmsProp::new(param, 0.01)),
        |param| stepping(param, optim::Adagrad::new(param, 0.1)),
        |param| stepping(param, optim::NAdam::new(param, 0.1)),
        |param| {
            let mut optimizer = optim::Lbfgs::new(param, 1.0).max_iter(1);
            Box::new(move |loss| _ = optimizer.step(loss).unwrap())
        },
    ];
    for device in both() {
        let start = Tensor::randn_as([2, 3], DType::C64, &Generator::new(0, &device));
        let loss = |z: Tensor| (z.square() - Complex::new(0.5, 1.0)).abs().square().sum(..);
        for make in optimizers {
            let (whole, parts) = (Param::new(&start), Param::new(start.view_as_real()));
            let (mut step_whole, mut step_parts) = (make(&whole), make(&parts));
            for _ in 0..4 {
                let before = whole.value().detach();
                let copy = doubles(&before);
                step_whole(&|| loss(whole.value()));
                step_parts(&|| loss(parts.value().view_as_complex()));
                assert_eq!(doubles(&before), copy, "a step overwrote a value that was held");
            }
            assert_near(
                &doubles(&whole.value()),
                &doubles(&parts.value()),
                1e-5,
                "after four steps",
            );
        }

        let (folder, param) = (tempfile::tempdir().unwrap(), Param::new(&start));
        let (path, resumed) =
            (folder.path().join("run.safetensors"), Param::new(start.zeros_like()));
        let [mut first, mut second] = [&param, &resumed].map(|own| optim::Adam::new(own, 0.1));
        gradcheck_module(&param, || loss(param.value())).unwrap();
        first.step(&loss(param.value()).backward());
        io::Checkpoint::new().module("z", &param).part("adam", &mut first).save(&path).unwrap();
        io::Checkpoint::new().module("z", &resumed).part("adam", &mut second).load(&path).unwrap();
        first.step(&loss(param.value()).backward());
        second.step(&loss(resumed.value()).backward());
        assert_close(&resumed.value(), &param.value(), 0.0, "resumed");
        refuses("takes only real values", || optim::Muon::new(&param, 0.1));
    }
}

#[test]
fn initialisers_and_averages_reach_both_parts() {
    for device in both() {
        let (param, rng) =
            (Param::new(Tensor::zeros_as([4000], DType::C64, &device)), Generator::new(0, &device));
        nn::init::uniform(&param, -3.0, -1.0, &rng);
        assert_values(&param.value().mean(..), &[-2.0, -2.0], 0.03);
        nn::init::normal(&param, 0.0, 2.0, &rng);
        assert_values(&param.value().view_as_real().var(0, 1), &[2.0, 2.0], 0.1);

        let param = Param::new(Tensor::full_as([], Complex::new(1, 2), DType::C64, &device));
        let mut average = optim::WeightAverage::equal(&param);
        average.update();
        param.set(param.value().conj());
        average.update();
        assert_values(&average.model().value(), &[1.0, 0.0], 0.0);
    }
}

/// Its parts are then channels last, which a join would keep.
#[test]
fn a_permuted_tensor_is_read_and_saved_in_row_major_order() {
    let folder = tempfile::tempdir().unwrap();
    for device in both() {
        let re = Tensor::arange(0.0, 24.0, 1.0, &device).reshape([2, 3, 4]);
        let z = Tensor::complex(&re, &-&re);
        for order in [[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let parts = re.permute(order).to_vec::<f32>().unwrap();
            let expected = Vec::from_iter(parts.iter().map(|&part| Complex::new(part, -part)));
            let path = folder.path().join("z.safetensors");
            io::save(&path, [("z", z.permute(order))]).unwrap();
            for found in [&z.permute(order), &io::load(&path, &device).unwrap()["z"]] {
                assert_eq!(found.to_vec::<Complex<f32>>().unwrap(), expected, "{order:?}");
            }
        }
    }
}

#[test]
fn files_keep_both_widths() {
    let (folder, cpu) = (tempfile::tempdir().unwrap(), Device::cpu());
    let wide = Tensor::randn_as([3, 2], DType::C128, &Generator::new(0, &cpu)).t() / 3;
    let (safetensors, npy) = (folder.path().join("z.safetensors"), folder.path().join("z.npy"));
    for z in [wide.to_dtype(DType::C64), wide.select(0, 0).select(0, 0), wide] {
        io::save(&safetensors, [("z", &z)]).unwrap();
        io::save_npy(&npy, &z).unwrap();
        for loaded in [
            io::load(&safetensors, &cpu).unwrap().remove("z").unwrap(),
            io::load_npy(&npy, &cpu).unwrap(),
        ] {
            assert_eq!(loaded.dtype(), z.dtype());
            assert_close(&loaded, &z, 0.0, "loaded");
        }
        for device in both() {
            assert_close(
                &io::load_npy_as(&npy, DType::F32, &device).unwrap(),
                &z.to_dtype(DType::C64),
                0.0,
                "narrowed",
            );
        }
    }
}
