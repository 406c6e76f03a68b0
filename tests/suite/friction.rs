//! The short forms that newcomers try first, and the longer ones that released programs use.

use tapegrad::io::{self, LoadOptions};
use tapegrad::{Buffer, Complex, Integer, bf16, f16, nn, prelude::*};

use crate::support::*;

#[test]
fn shapes_may_be_patterns_tuples_or_one_number() {
    let rng = Generator::new(0, &Device::cpu());
    let x = Tensor::randn((2, 3, 4), &rng);
    let [batch, time, width] = x.dims();
    assert_eq!((batch, time, width), (2, 3, 4));
    refuses("dims: needs 2 axes, but the shape is [2, 3, 4]", || x.dims::<2>());
    assert_eq!(x.reshape(-1).shape(), [24]);
    assert_eq!(Tensor::zeros((batch, width), rng.device()).repeat((2, 1)).shape(), [4, 4]);
    assert_eq!(Tensor::ones((), rng.device()).shape(), Tensor::ones([], rng.device()).shape());
    assert_eq!(x.max_pool2d((3, 2)).shape(), [2, 1, 2]);
}

/// `.ci/api.py` accepts the wider bounds of these arguments because this compiles.
#[test]
fn whatever_met_a_released_bound_still_does() {
    fn sizes(shape: impl AsRef<[usize]>, device: &Device) -> Tensor {
        Tensor::ones(shape, device)
    }
    fn integers(x: &Tensor, shift: impl Integer, axis: impl Integer) -> Tensor {
        x.roll(shift, axis)
    }
    let device = Device::cpu();
    let x = integers(&sizes(Box::<[usize]>::from([2]), &device).cumsum(0), 1, -1);
    assert_eq!(read(&x), [2.0, 1.0]);
    assert_eq!(
        Tensor::from_slice::<f32>(&[], [0], &device).numel(),
        Tensor::full::<i32>([0], 1, &device).numel()
    );

    let pointer: fn(&Tensor) -> Tensor = |x| x + 1;
    let model = (nn::Sequential::new().then_fn(pointer).then_fn(Tensor::square))
        .then_fn(if x.ndim() == 1 { Tensor::sqrt } else { Tensor::exp })
        .then_fn(if x.ndim() == 1 { |x| x.relu() * 2 } else { |x| x.relu() });
    assert_eq!(read(&model.forward(&x)), [6.0, 4.0]);
}

#[test]
fn an_accuracy_is_one_line() {
    for device in both() {
        let (labels, guesses) = (
            Tensor::from_indices(&[0, 1, 2, 3], &device),
            Tensor::from_indices(&[0, 1, 2, 0], &device),
        );
        assert_eq!(guesses.eq(&labels).mean(..).item::<f64>().unwrap(), 0.75);
        assert_eq!(guesses.eq(&labels).float().sum(..).item::<f32>().unwrap(), 3.0);
        assert_eq!(labels.mean(0).item::<f32>().unwrap(), 1.5);
    }
}

#[test]
fn a_read_widens_and_never_narrows() {
    for device in both() {
        let x = vector(&[1.0, 0.0, 200.0], &device);
        assert_eq!(x.to_vec::<f64>().unwrap(), [1.0, 0.0, 200.0]);
        assert_eq!(x.to_dtype(DType::BF16).to_vec::<f32>().unwrap(), [1.0, 0.0, 200.0]);
        assert_eq!(x.to_dtype(DType::U8).to_vec::<i64>().unwrap(), [1, 0, 200]);
        assert_eq!(x.gt(0).to_vec::<i32>().unwrap(), [1, 0, 1]);
        assert_eq!(
            pollster::block_on(x.sum(0).item_async::<Complex<f64>>()).unwrap(),
            Complex::new(201.0, 0.0)
        );
        assert_fails(x.index(&[x.long()]).to_vec::<f64>(), "index 200 is out of range");
        refuses("cannot read i64 as f64", || x.long().to_vec::<f64>());
        refuses("cannot read i32 as f32", || x.to_dtype(DType::I32).to_vec::<f32>());
        refuses("cannot read f32 as i64", || x.to_vec::<i64>());
        refuses("cannot read bf16 as f16", || x.to_dtype(DType::BF16).to_vec::<f16>());
        refuses("cannot read f16 as bf16", || x.to_dtype(DType::F16).to_vec::<bf16>());
        refuses("cannot read u8 as bool", || x.to_dtype(DType::U8).to_vec::<bool>());
    }
}

#[test]
fn allclose_gives_a_verdict_or_a_fault() {
    for device in both() {
        let x = vector(&[1.0, -200.0, f32::INFINITY], &device);
        assert!(x.allclose(&x * 1.000_005, 1e-5, 0.0).unwrap());
        assert!(!x.allclose(&x * 1.000_05, 1e-5, 0.0).unwrap());
        assert!(!(&x - &x).allclose(&x - &x, 1.0, 1.0).unwrap());
        let large = Tensor::full([], 1i64 << 40, &device);
        assert!(!large.allclose(&large + 1, 0.0, 0.5).unwrap());
        assert_fails(x.index(&[&large]).allclose(1, 1.0, 1.0), "is out of range");
    }
}

/// The workspace turns the feature on.
#[cfg(feature = "approx")]
#[test]
fn the_assertions_of_approx_take_tensors() {
    use approx::{
        assert_abs_diff_eq, assert_abs_diff_ne, assert_relative_eq, assert_relative_ne,
        assert_ulps_eq, assert_ulps_ne,
    };
    for device in both() {
        let (x, on_cpu) = (
            vector(&[1.0, -200.0, f32::INFINITY], &device),
            vector(&[1.0, -200.0, f32::INFINITY], &Device::cpu()),
        );
        assert_eq!(x, on_cpu);
        assert_ne!(x, x.unsqueeze(0));
        assert_relative_eq!(x, &x * 1.0001, max_relative = 2e-4);
        assert_relative_ne!(x, &x * 1.0001, max_relative = 5e-5);
        assert_relative_ne!(x, -&x, max_relative = 5.0);
        assert_relative_ne!(x, x.narrow(0, 0, 1).expand(3).narrow(0, 0, 2), max_relative = 5.0);
        assert_abs_diff_eq!(x, &x + 0.25, epsilon = 0.25);
        assert_abs_diff_ne!(x, &x + 0.25, epsilon = 0.2);
        assert_ulps_eq!(x, &x * (1.0 + 2.0 * f32::EPSILON));
        assert_ulps_ne!(x, &x * (1.0 + 6.0 * f32::EPSILON));
        let faulted = x.index(&[x.long()]);
        assert!(caught(|| faulted == x).is_err_and(|panic| panic.message.contains("out of range")));
    }
}

#[test]
fn the_limits_of_dtypes_are_pytorchs() {
    let limits = |dtype: DType| {
        [dtype.finfo().eps, dtype.finfo().min, dtype.finfo().max, dtype.finfo().tiny]
    };
    assert_eq!(limits(DType::F16), [0.000_976_562_5, -65504.0, 65504.0, 6.103_515_625e-5]);
    assert_eq!(
        limits(DType::BF16),
        [
            0.007_812_5,
            -3.389_531_389_251_535_5e38,
            3.389_531_389_251_535_5e38,
            f32::MIN_POSITIVE.into()
        ]
    );
    assert_eq!(limits(DType::C128), [f64::EPSILON, f64::MIN, f64::MAX, f64::MIN_POSITIVE]);
    let ranges =
        [DType::U8, DType::I32, DType::I64].map(|dtype| (dtype.iinfo().min, dtype.iinfo().max));
    assert_eq!(ranges, [(0, 255), (i32::MIN.into(), i32::MAX.into()), (i64::MIN, i64::MAX)]);
    refuses("needs a float dtype, not i32", || DType::I32.finfo());
    refuses("needs an integer dtype, not bool", || DType::Bool.iinfo());
}

#[test]
fn parameters_and_buffers_are_operands() {
    let x = vector(&[2.0, 4.0], &Device::cpu());
    let (gain, shift) = (Param::new(&x + 1), Buffer::new(&x));
    let y = &x * &gain + (&gain - &shift) + 2.0 * &gain + x.maximum(&gain) / &shift;
    assert_eq!(read(&y), [14.5, 32.25]);
    assert_eq!(read(&y.sum(..).backward()[&gain]), [5.5, 7.25]);
}

#[test]
fn a_sequential_takes_closures_and_warns_of_a_parameter_that_one_hides() {
    let rng = Generator::new(0, &Device::cpu());
    let (x, slope, layer) = (vector(&[-2.0, 4.0], rng.device()), 0.25, nn::Linear::new(2, 2, &rng));
    let shift = x.clone();
    let model = nn::Sequential::new()
        .then(layer.clone())
        .then_closure(move |y| y.zeros_like() + shift.leaky_relu(slope));
    assert_quiet(|| assert_eq!(read(&model.deep_copy().forward(&x)), [-0.5, 4.0]));

    let hiding = |layer: nn::Linear| nn::Sequential::new().then_closure(move |x| layer.forward(x));
    let model = hiding(layer.clone());
    assert_warns("uses a parameter or a training mode", || model.forward(&model.forward(&x)));
    layer.freeze();
    assert_quiet(|| hiding(layer).forward(&x));
    let dropout = nn::Dropout::new(0.5, &rng);
    let model = nn::Sequential::new().then_closure(move |x| dropout.forward(x));
    assert_warns("switched by eval", || model.forward(&x));
}

#[test]
fn a_summary_shows_layers_that_a_clone_has_tied() {
    let layer = nn::Linear::new(2, 2, &Generator::new(0, &Device::cpu()));
    let summary = vec![layer.clone(); 3].summary();
    assert!(
        summary.contains("tied to 1.weight, tied to 2.weight")
            && summary.contains("2 tied, and counted once"),
        "{summary}"
    );
    assert!(![layer.deep_copy(), layer].summary().contains("tied"));
}

#[test]
fn a_replaced_head_is_refused_with_the_options_that_load_the_rest() {
    let (rng, folder) = (Generator::new(0, &Device::cpu()), tempfile::tempdir().unwrap());
    let (path, with_head) = (folder.path().join("weights"), |classes| {
        [nn::Linear::new(2, 3, &rng), nn::Linear::new(3, classes, &rng)]
    });
    let (trained, model) = (with_head(10), with_head(2));
    trained.save_safetensors(&path).unwrap();
    let remedy = r#"LoadOptions::new().skip(|name| ["1.weight", "1.bias"].contains(&name)).allow_missing(true)"#;
    assert_fails(model.load_safetensors(&path), remedy);
    let options =
        LoadOptions::new().skip(|name| ["1.weight", "1.bias"].contains(&name)).allow_missing(true);
    assert_eq!(
        model.load_safetensors_with(&path, &options).unwrap().missing,
        ["1.weight", "1.bias"]
    );
    assert_eq!(all_values(&model[0]), all_values(&trained[0]));

    let renamed = (&model[0], (), &model[1]);
    assert_fails(
        renamed.load_safetensors(&path),
        "LoadOptions::new().allow_missing(true).allow_unused(true)",
    );
    io::save(&path, [("other", Tensor::ones([], rng.device()))]).unwrap();
    assert_fails(model.load_safetensors(&path), "LoadOptions::rename");
}
