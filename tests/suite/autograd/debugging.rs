//! Anomaly detection, and the tape as Graphviz.

use std::collections::BTreeMap;

use tapegrad::autograd::{CustomOp, checkpoint, detect_anomalies, grad, jvp, to_dot, vmap};
use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::support::*;

/// The report must be `before`, the caller's line, and `after`.
#[track_caller]
fn reports<T>(before: &str, after: &str, body: impl FnOnce() -> T) {
    let start = format!("{before} at {}:{}:", file!(), std::panic::Location::caller().line());
    let report = detect_anomalies(body).err().expect("an anomaly").to_string();
    assert!(report.starts_with(&start) && report.contains(after), "{report:?}");
}

#[test]
#[rustfmt::skip]
fn the_first_anomaly_is_reported_with_its_op_line_and_direction() {
    for device in both() {
        let x = vector(&[0.0, 100.0], &device).requires_grad();
        reports("exp", "made an infinity", || x.le(10).where_(x.exp(), 1).sum(..).backward());
        reports("log", "made NaN from finite values", || (&x - 1).log().sqrt().sum(..));
        reports("the backward pass of sqrt", "an infinity", || (&x * 2).sqrt().sum(..).backward());
    }
    let x = vector(&[0.0, 100.0], &Device::cpu()).requires_grad();
    reports("softmax", "made NaN from an infinity", || x.masked_fill(&x.ge(0), f32::NEG_INFINITY).softmax(0));
    reports("mul", "was given NaN", || &x * vector(&[f32::NAN], x.device()));
    reports("the backward pass of sqrt", "", || checkpoint(|| (&x * 2).sqrt()).sum(..).backward());
    reports("the backward pass of sqrt", "", || vmap(grad(|x: &Tensor| x.sqrt()))(&x));
    reports("sqrt", "made an infinity", || jvp(|x: &Tensor| x.sqrt())(&x, &x.ones_like()));
    reports("rms_norm", "NaN", || vmap(|x: &Tensor| x.expand([2]).rms_norm(Some(&x.expand([2])), 0.0))(&x));
    reports("exp", "made an infinity", || (&x + vector(&[f32::NEG_INFINITY, 0.0], x.device())).exp());
    reports("the backward pass of with_hook", "made an infinity", || x.with_hook(|grad| grad / 0).sum(..).backward());
    reports("to_dtype", "made an infinity", || (&x * 1e3).to_dtype(DType::F16));
    reports("mul", "made an infinity", || (0..3000).fold(x.clone(), |x, _| x * 1.03).tanh());
    let weight = Param::new(&x);
    let gradients = weight.value().square().sum(..).backward();
    reports("the optimizer's step", "an infinity", || optim::Sgd::new(&weight, 1e38).step(&gradients));
}

#[test]
fn masks_are_no_anomaly_and_detection_changes_no_result() {
    for device in both() {
        let train = || {
            let rng = Generator::new(0, &device);
            let (layer, x) = (nn::Linear::new(3, 3, &rng), Tensor::randn([3, 3], &rng));
            let mask = vector(&[0.0, f32::NEG_INFINITY, 0.0], &device);
            let scores = layer.forward(&x).masked_fill(&x.gt(5), f32::NEG_INFINITY) + mask;
            optim::AdamW::new(&layer, 0.1).step(&scores.softmax(1).square().sum(..).backward());
            read(&layer.weight.value())
        };
        assert_eq!(detect_anomalies(train).unwrap(), train());
    }
}

#[test]
fn a_gradient_that_nobody_wants_is_no_anomaly() {
    let power = CustomOp::new("power", |(x, n): &(Tensor, Tensor)| x.pow(n))
        .backward(|(x, n), y, grad| (grad * n * y / x, grad * y * x.log()));
    let [x, n] = [-2.0, 2.0].map(|value| Tensor::full([], value, &Device::cpu()));
    detect_anomalies(|| power.apply(&(x.requires_grad(), n.clone())).backward()).map(drop).unwrap();
    let both = (x.requires_grad(), n.requires_grad());
    reports("the backward pass of power", "made NaN", || power.apply(&both).backward());
}

#[test]
fn graphviz_shows_the_tape_and_keeps_names_as_text() {
    let name = "a\"]; x -> y \\N &lt;\n<b>";
    let model = BTreeMap::from([(name, Param::new(Tensor::ones([2], &Device::cpu())))]);
    let x = Tensor::ones([3, 1], &Device::cpu()).requires_grad();
    let (loss, line) = ((model[name].value() * &x).exp(), line!());
    let expected = format!(
        r#"digraph tape {{
  node [shape=box, fontname=monospace];
  n0 [label="a\"]; x -> y \\N &amp;lt;\\n<b> [2]", style=filled, fillcolor=lightblue];
  n1 [label="requires_grad [3, 1]", style=filled, fillcolor=lightblue];
  n2 [label="mul [3, 2]\n{0}:{line}:25\nsaves 2"];
  n0 -> n2;
  n1 -> n2;
  n3 [label="exp [3, 2]\n{0}:{line}:52\nsaves 1"];
  n2 -> n3;
}}
"#,
        file!().replace('\\', r"\\")
    );
    assert_eq!(to_dot(&loss, &model), expected);
    _ = loss.sum(..).backward();
    assert_eq!(to_dot(&loss, &model).matches("released").count(), 2);
    refuses("has no history", || to_dot(&x.detach(), &()));
}

#[test]
fn an_overflow_is_found_though_an_earlier_call_has_rounded_the_weight() {
    for device in both() {
        let weight = Tensor::full([2, 2], 1e5, &device).contiguous();
        let x = Tensor::ones([2, 2], &device).requires_grad();
        let product = || with_precision(Precision::Mixed, || x.matmul(&weight));
        let earlier = product();
        assert_eq!(doubles(&earlier), [f64::INFINITY; 4]);
        assert_fails(detect_anomalies(product), "made an infinity");
    }
}
