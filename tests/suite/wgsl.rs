//! Users' own kernels.

use tapegrad::autograd::{CustomOp, checkpoint, detect_anomalies, grad, gradcheck, jvp, vmap};
use tapegrad::prelude::*;
use tapegrad::wgsl::Shader;

use crate::support::*;

const SOURCE: &str = include_str!("wgsl.wgsl");
const F32: DType = DType::F32;

fn shader() -> Shader {
    Shader::new("mine.wgsl", SOURCE).unwrap()
}

fn gpus() -> impl Iterator<Item = Device> {
    both().into_iter().skip(1)
}

#[track_caller]
fn cube(x: &Tensor) -> Tensor {
    let [y] = shader().kernel("cube").input("x", x).output("y", x.shape(), F32).run();
    y
}

#[test]
fn errors_quote_the_users_lines_however_the_file_was_saved() {
    let cases = [
        ("x[id.x] * x[id.x];", "x[id.x] * z[id.x];", "mine.wgsl:21:39"),
        ("y[0] = x[0];", "x[0] = y[0];", "mine.wgsl:43:5"),
        (
            "@group(0) @binding(1)",
            "@group(1) @binding(1)",
            "mine.wgsl:11:23: `y` must be in @group(0)",
        ),
        ("array<vec4f>", "array<vec4f, 1>", "mine.wgsl:38:"),
        ("scale: f32,", "scale: f32, more: vec2f,", "`settings` must be an f32"),
        ("// Kernels", "enable f16; var<private> h: f16; //", "FLOAT16"),
        (SOURCE, "", "it has no @compute function"),
    ];
    let savings: [fn(&str) -> String; 2] =
        [str::to_owned, |text| format!("\u{feff}{}", text.replace('\n', "\r\n"))];
    for saved in savings {
        Shader::new("mine.wgsl", &saved(SOURCE)).unwrap();
        for (right, wrong, report) in cases {
            assert_fails(Shader::new("mine.wgsl", &saved(&SOURCE.replace(right, wrong))), report);
        }
    }
}

#[test]
fn a_kernel_sees_any_view_as_a_row_major_array_of_its_own_length() {
    for device in gpus().chain(weakest_gpu()) {
        let x = Tensor::randn([7, 9], &Generator::new(0, &device));
        for view in [
            x.clone(),
            x.t(),
            x.narrow(0, 0, 2),
            x.narrow(0, 3, 2),
            x.full_like(2),
            x.narrow(0, 0, 0),
        ] {
            assert_close(&cube(&view), &(&view * &view * &view), 1e-6, "the cube");
        }
        let launch = shader()
            .kernel("lengths")
            .input("bytes", &Tensor::from_slice(&[1u8, 2, 3, 4, 5], [5], &device));
        let vectors = Tensor::arange(0.0, 100.0, 1.0, &device).narrow(0, 0, 8);
        let [y] = launch.input("vectors", &vectors).output("y", [2], F32).threads([1]).run();
        assert_eq!(read(&y), [2.0, 12.0]);
    }
}

#[test]
fn outputs_start_as_zeros_and_uniforms_may_change() {
    for device in gpus() {
        let x = Tensor::ones([3, 3], &device);
        for scale in [2.0, 0.5, -4.0] {
            let launch = shader().kernel("upper").input("x", &x).threads([3, 3]);
            let launch = launch.uniform("scale", scale).uniform("shift", -7).uniform("width", 3);
            let [counts, y] =
                launch.output("counts", [3], DType::I32).output("y", [3, 3], F32).run();
            assert_eq!(counts.to_vec::<i32>().unwrap(), [3, 2, 1]);
            assert_close(&y, &x.full_like(scale - 7.0).triu(0), 0.0, "the triangle");
        }
    }
}

#[test]
fn a_kernel_that_the_device_refuses_faults_only_its_outputs() {
    for device in gpus() {
        let x = vector(&[2.0], &device);
        let before = &x + 1;
        let [refused] = shader().kernel("too_wide").input("x", &x).output("y", [1], F32).run();
        let after = cube(&before);
        assert_fails(refused.to_vec::<f32>(), "kernel too_wide of mine.wgsl");
        assert_eq!(read(&after), [27.0]);
        assert_fails(device.sync(), "too_wide");
    }
}

#[test]
fn gradcheck_holds_a_rule_against_the_kernel_itself() {
    for device in gpus() {
        let x = [Tensor::randn([4, 5], &Generator::new(0, &device))];
        let with_slope = |slope: f64| {
            CustomOp::new("cube", cube)
                .backward(move |x, _, grad| grad * slope * x.square())
                .takes_batches(true)
        };
        gradcheck(|t| with_slope(3.0).apply(&t[0].sin()), &x).unwrap();
        assert_fails(gradcheck(|t| with_slope(3.02).apply(&t[0].sin()), &x), "gradcheck failed");

        let loss = |x: &Tensor| checkpoint(|| with_slope(3.0).apply(x).square().sum(..));
        assert_close(&vmap(grad(loss))(&x[0]), &(6 * x[0].pow(5)), 1e-5, "batched and replayed");
        assert_fails(
            detect_anomalies(|| cube(&(&x[0] * 1e20))),
            "a WGSL kernel at tests/suite/wgsl.rs",
        );
    }
}

#[test]
#[rustfmt::skip]
fn mistakes_name_the_kernel_and_the_binding() {
    let (shader, on_cpu) = (shader(), Tensor::ones([6], &Device::cpu()));
    let [cubes, upper, lengths] = ["cube", "upper", "lengths"].map(|name| move || self::shader().kernel(name));
    refuses(r#"no kernel "square", only ["cube", "#, || shader.kernel("square"));
    refuses(r#"uses no input named "y", only ["x"]"#, || cubes().input("y", &on_cpu));
    refuses("x was given twice", || cubes().input("x", &on_cpu).input("x", &on_cpu));
    refuses("y is an array of f32, which cannot hold i64", || cubes().output("y", [6], DType::I64));
    refuses("shape [6] does not fill whole vectors", || lengths().input("vectors", &on_cpu));
    refuses("y cannot be bool", || cubes().output("y", [6], DType::Bool));
    refuses("width is u32, and cannot hold -1", || upper().uniform("width", -1));
    refuses("shift is i32, and cannot hold 0.5", || upper().uniform("shift", 0.5));
    refuses(r#"nothing was given for ["y"]"#, || cubes().input("x", &on_cpu).run::<1>());
    refuses("WGSL needs a GPU", || cube(&on_cpu));
    for device in gpus() {
        let x = on_cpu.to_device(&device);
        let ready = || cubes().input("x", &x).output("y", [6], F32);
        refuses("it has 1 outputs, not 2", || ready().run::<2>());
        refuses("the limit is 65535", || ready().threads([1, 70_000]).run::<1>());
        let square = upper().input("x", &x).output("y", [6], F32).output("counts", [2], DType::I32);
        let square = square.uniform("width", 3).uniform("shift", 0).uniform("scale", 1);
        refuses("its workgroups are [4, 2, 1]", || square.run::<2>());
        refuses("cannot bind an empty", || cubes().input("x", &x.narrow(0, 0, 0)).output("y", [1], F32).run::<1>());
        refuses("has no backward rule", || cube(&x.requires_grad()).sum(..).backward());
        refuses("has no jvp rule", || jvp(|x| cube(x))(&x, &x));
        refuses("has no rule for vmap", || vmap(|x| cube(x))(&x));
        let op = CustomOp::new("op", Tensor::clone).backward(|x, _, g| cube(x) * g);
        let second = caught(|| grad(|x| grad(|x| op.apply(x).sum(..))(x).sum(..))(&x));
        assert!(second.err().unwrap().message.contains("kernel cube of mine.wgsl, launched at"));
    }
}
