//! Mixed precision, and the loss scaler.

use tapegrad::DType::{BF16, F16, F32, F64};
use tapegrad::autograd::{CustomOp, checkpoint, grad, gradcheck, jvp, vmap};
use tapegrad::io::Checkpoint;
use tapegrad::optim::LossScaler;
use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, BackwardOptions, ConvOptions, nn, optim, with_fusion};

use crate::support::*;

/// Half the gap between 1 and the next f16, and a little for the f32 arithmetic before it.
const ONE_ROUNDING: f64 = 5e-4;
const SEVERAL_ROUNDINGS: f64 = 4e-3;

fn mixed<R>(body: impl FnOnce() -> R) -> R {
    with_precision(Precision::Mixed, body)
}

/// f32 values that f16 holds exactly.
fn exact(shape: &[usize], rng: &Generator) -> Tensor {
    Tensor::randn(shape, rng).to_dtype(F16).to_dtype(F32)
}

/// An op's output, and the gradient of each input.
pub fn results(
    op: impl Fn(&[Tensor]) -> Tensor,
    inputs: &[Tensor],
    upstream: &Tensor,
) -> Vec<Tensor> {
    let inputs = Vec::from_iter(inputs.iter().map(Tensor::requires_grad));
    let output = op(&inputs);
    let upstream = upstream.to_device(output.device()).to_dtype(output.dtype());
    let grads = output.backward_with(&BackwardOptions::new().upstream(&upstream));
    [output.detach()].into_iter().chain(inputs.iter().map(|input| grads[input].clone())).collect()
}

pub fn all_in_f64(inputs: &[Tensor]) -> Vec<Tensor> {
    inputs.iter().map(in_f64).collect()
}

pub type Op = fn(&Tensor, &Tensor) -> Tensor;

/// Ops of two `[4, 4]` matrices, and their dtypes under PyTorch's `autocast` on CUDA.
pub const OPS: [(&str, Op, DType); 12] = [
    ("matmul", |x, w| x.matmul(w), F16),
    ("linear", |x, w| x.linear(w, Some(&w.select(0, 0))), F16),
    ("linear with silu", |x, w| x.linear_activation(&w.t(), None, Activation::Silu), F16),
    ("tensordot", |x, w| x.tensordot(w, ([0], [1])), F16),
    ("einsum", |x, w| Tensor::einsum("ij,kj,kl->il", &[x, w, w]), F16),
    (
        "conv1d",
        |x, w| x.conv1d(&w.reshape([2, 4, 2]), Some(&w.slice(s![0, ..2])), &ConvOptions::new()),
        F16,
    ),
    ("layer_norm", |x, w| x.layer_norm(Some(&w.select(0, 0)), Some(&w.select(0, 1)), 1e-5), F32),
    ("rms_norm", |x, w| x.rms_norm(Some(&w.select(0, 0)), 1e-5), F32),
    ("softmax", |x, w| x.matmul(w).softmax(0), F32),
    ("log_softmax", |x, w| x.matmul(w).log_softmax(1), F32),
    ("mse_loss", |x, w| nn::mse_loss(&x.matmul(w), &w.matmul(x)), F32),
    (
        "cross_entropy",
        |x, w| {
            nn::cross_entropy(&x.matmul(w), &Tensor::from_slice(&[0, 3, -100, 1], [4], x.device()))
        },
        F32,
    ),
];

#[test]
fn ops_give_pytorchs_dtypes_and_gradients_keep_their_inputs() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let [x, w] = [(); 2].map(|()| exact(&[4, 4], &rng) * 0.5);
        for ((name, op, dtype), given) in OPS.iter().flat_map(|op| [(op, F32), (op, F16)]) {
            let (inputs, context) = ([x.to_dtype(given), w.clone()], format!("{name} of {given}"));
            let upstream = exact(op(&x, &w).shape(), &rng);
            let forward = |inputs: &[Tensor]| mixed(|| op(&inputs[0], &inputs[1]));
            let found = results(forward, &inputs, &upstream);
            assert_eq!(
                Vec::from_iter(found.iter().map(Tensor::dtype)),
                [*dtype, given, F32],
                "{context}"
            );
            let expected = results(forward, &all_in_f64(&inputs), &upstream);
            let replayed = results(|inputs| checkpoint(|| forward(inputs)), &inputs, &upstream);
            for ((found, expected), replayed) in found.iter().zip(&expected).zip(&replayed) {
                assert_eq!(expected.dtype(), F64, "{context}");
                assert_close(found, expected, SEVERAL_ROUNDINGS, &context);
                assert_close(replayed, found, 0.0, &context);
            }
            gradcheck(forward, &inputs).expect(&context);
        }
    }
}

#[test]
fn transforms_compose_with_autocast() {
    let rng = Generator::new(0, &Device::cpu());
    let inputs = [&[3, 4, 4][..], &[4, 4], &[4, 4]].map(|shape| exact(shape, &rng) * 0.5);
    for (name, op, dtype) in OPS {
        let transformed = |inputs: &[Tensor]| {
            let [batch, w, tangent] = inputs else { unreachable!() };
            let of_weight = |w: &Tensor| mixed(|| op(&batch.select(0, 0), w));
            let loss = |y: Tensor| y.to_dtype(w.dtype()).sin().sum(..);
            let slope = |w: &Tensor| grad(|w: &Tensor| loss(of_weight(w)))(w);
            [
                jvp(of_weight)(w, tangent).1,
                vmap(|x: &Tensor| mixed(|| op(x, w)))(batch),
                vmap(|x: &Tensor| grad(|w: &Tensor| loss(mixed(|| op(x, w))))(w))(batch),
                grad(|w: &Tensor| (slope(w) * tangent).sum(..))(w),
                jvp(slope)(w, tangent).1,
            ]
        };
        let found = transformed(&inputs);
        assert_eq!(found.each_ref().map(Tensor::dtype), [dtype, dtype, F32, F32, F32], "{name}");
        for (found, expected) in found.iter().zip(transformed(&all_in_f64(&inputs))) {
            assert_close(found, &expected, SEVERAL_ROUNDINGS, name);
        }
    }
}

#[test]
fn bf16_is_left_alone_and_mixes_with_nothing() {
    for device in both() {
        let rng = Generator::new(0, &device);
        // Far beyond the range of f16.
        let [x, w] = [(); 2].map(|()| (Tensor::randn([4, 4], &rng) * 1e6).to_dtype(BF16));
        for (name, op, _) in OPS {
            let (inside, outside) = (mixed(|| op(&x, &w)), op(&x, &w));
            assert_eq!(inside.dtype(), BF16, "{name}");
            assert_close(&inside, &outside, 0.0, name);
        }
        let (half, single) = (x.to_dtype(F16), x.to_dtype(F32));
        refuses("matmul: the dtypes differ", || mixed(|| single.matmul(&w)));
        refuses("linear: the dtypes differ", || half.linear(&single, None));
    }
}

#[test]
fn a_custom_rules_products_are_converted_to_its_inputs_dtype() {
    let x = exact(&[4, 4], &Generator::new(0, &Device::cpu())).requires_grad();
    let square = CustomOp::new("square", |x: &Tensor| x.matmul(x))
        .backward(|x, _, grad| grad.matmul(&x.t()) + x.t().matmul(grad));
    let found = &mixed(|| square.apply(&x)).sum(..).backward()[&x];
    assert_eq!(found.dtype(), F32);
    assert_close(found, &x.matmul(&x).sum(..).backward()[&x], SEVERAL_ROUNDINGS, "square");
}

#[test]
fn linear_rounds_its_output_once_and_its_parameters_gradients_never() {
    for device in both() {
        let rng = Generator::new(0, &device);
        // The larger rounds its weight beforehand.
        for size in [24, 512].into_iter().filter(|&size| size == 24 || !is_software(&device)) {
            let [x, w, upstream] = [(); 3].map(|()| exact(&[size, size], &rng));
            // Its gradients are beyond the range of f16.
            let inputs = [x * 128, w / 128, Tensor::randn([size], &rng)]
                .map(|input| input.to_dtype(F16).to_dtype(F32));
            let op = |x: &[Tensor]| mixed(|| x[0].linear(&x[1].t(), Some(&x[2])));
            let [found, expected] = [&inputs[..], &all_in_f64(&inputs)]
                .map(|inputs| results(op, inputs, &(&upstream * 128)));
            assert!(doubles(&expected[2]).iter().any(|&gradient| gradient > 65504.0));
            for (index, tolerance) in
                [ONE_ROUNDING, ONE_ROUNDING, 2e-6, 2e-6].into_iter().enumerate()
            {
                assert_close(
                    &found[index],
                    &expected[index],
                    tolerance,
                    &format!("result {index} of {size}"),
                );
            }
        }
        // The product alone is infinite in f16.
        let [x, bias] = [300.0, -89_000.0].map(|value| vector(&[value], &device));
        assert_values(&mixed(|| x.linear(&x.unsqueeze(0), Some(&bias))), &[1000.0], 0.0);
    }
}

#[test]
fn row_kernels_read_and_store_halves_at_any_alignment() {
    for device in both() {
        let rng = Generator::new(0, &device);
        // Whole vec4s, rows that share words, and vec4s that span several rows.
        for (dtype, width) in [(F16, 12), (BF16, 12), (F16, 7), (F16, 2)] {
            let labels = (Tensor::rand([37], &rng) * width).to_dtype(DType::I32);
            let inputs = [&[37, width][..], &[width], &[width]]
                .map(|shape| Tensor::randn(shape, &rng).to_dtype(dtype));
            let upstream = Tensor::randn([37, width], &rng).to_dtype(dtype);
            let each = nn::CrossEntropyLoss::new().reduction(nn::Reduction::None);
            let all = |inputs: &[Tensor]| {
                let loss = |x: &[Tensor]| each.forward(&x[0], &labels.to_device(x[0].device()));
                let mut all = results(loss, &inputs[..1], &upstream.select(1, 0));
                if width > 2 {
                    all.extend(results(|x| x[0].softmax(1), &inputs[..1], &upstream));
                    all.extend(results(
                        |x| x[0].layer_norm(Some(&x[1]), Some(&x[2]), 0.1),
                        inputs,
                        &upstream,
                    ));
                }
                all
            };
            let (found, tolerance) =
                (all(&inputs), if dtype == F16 { ONE_ROUNDING } else { 8.0 * ONE_ROUNDING });
            for (index, (found, expected)) in
                found.iter().zip(all(&all_in_f64(&inputs))).enumerate()
            {
                assert_eq!(found.dtype(), dtype);
                assert_close(
                    found,
                    &expected,
                    tolerance,
                    &format!("result {index} of {width} {dtype}"),
                );
            }
            if (dtype, width) == (F16, 12) {
                let apart = with_fusion(false, || all(&inputs));
                found
                    .iter()
                    .zip(apart)
                    .for_each(|(found, apart)| assert_close(found, &apart, 0.0, "unfused"));
            }
        }
    }
}

pub fn tiny_model(kind: &str, rng: &Generator) -> nn::CausalLm {
    let config = serde_json::json!({
        "model_type": kind, "vocab_size": 128, "hidden_size": 32, "intermediate_size": 64,
        "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 32,
        "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0,
    });
    nn::CausalLm::from_config(&config.to_string(), rng).unwrap()
}

#[test]
fn layers_follow_their_f32_results() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let x = exact(&[3, 4, 8], &rng);
        let compare = |name: &str, module: &dyn Module, forward: &dyn Fn() -> Tensor, dtype| {
            let (output, expected) = (mixed(forward), forward());
            assert_eq!(output.dtype(), dtype, "{name}");
            assert_close(&output, &expected, SEVERAL_ROUNDINGS, name);
            let upstream = exact(output.shape(), &rng);
            let [found, expected] = [output, expected].map(|output| {
                let grads = (output * &upstream).sum(..).backward();
                let trained = module.parameters().into_iter().filter(|param| !param.is_frozen());
                let grads = Vec::from_iter(trained.map(|param| grads[&param].reshape([-1])));
                assert!(grads.iter().all(|gradient| gradient.dtype() == F32), "{name}");
                Tensor::cat(&grads, 0)
            });
            assert_close(&found, &expected, SEVERAL_ROUNDINGS, name);
        };
        let (first, options) = (nn::Linear::new(8, 8, &rng), nn::RnnOptions::new().num_layers(2));
        let lstm = nn::Lstm::new(8, 6, &options, &rng);
        let carried = || lstm.forward(&x, Some(&lstm.forward(&first.forward(&x), None).1)).0;
        compare("Lstm", &lstm, &carried, F32);
        let gru = nn::Gru::new(8, 6, &options, &rng);
        compare("Gru", &gru, &|| gru.forward(&first.forward(&x), None).0, F32);
        let norm = (first.clone(), nn::BatchNorm::new(4, &device));
        compare("BatchNorm", &norm, &|| norm.1.forward(&first.forward(&x)), F16);
        let norm = (first.clone(), nn::GroupNorm::new(2, 4, &device));
        compare("GroupNorm", &norm, &|| norm.1.forward(&first.forward(&x)), F32);
        let block = nn::TransformerEncoderLayer::new(8, 2, 16, &rng)
            .dropout(0.0)
            .activation(Activation::Gelu);
        compare(
            "a transformer's block",
            &block,
            &|| block.forward(&x, &AttentionOptions::new()),
            F32,
        );

        let adapted = nn::SwiGlu::new(8, 16, &rng);
        nn::Lora::new(2).attach(&adapted, &rng);
        nn::Lora::adapters(&adapted)
            .values()
            .for_each(|param| param.set(exact(param.shape(), &rng) / 4));
        compare("Lora", &adapted, &|| adapted.forward(&x), F16);
        let before = adapted.forward(&x);
        mixed(|| nn::Lora::merge(&adapted));
        assert_close(&adapted.forward(&x), &before, 1e-5, "merged");

        let (llama, tokens) = (tiny_model("llama", &rng), Tensor::randint(0, 128, [2, 6], &rng));
        let cached = || {
            let mut cache = nn::KvCache::new();
            let pieces = tokens
                .chunk(2, 1)
                .into_iter()
                .map(|piece| llama.forward_cached(&piece, &mut cache));
            Tensor::cat(&Vec::from_iter(pieces), 1)
        };
        compare("Llama", &llama, &cached, F16);

        let stepped = [Precision::Mixed, Precision::F32].map(|precision| {
            let matrix = Param::new(Tensor::zeros([4, 8], &device));
            let grads = (matrix.value() * x.select(0, 0)).sum(..).backward();
            with_precision(precision, || optim::Muon::new(&matrix, 1.0).step(&grads));
            matrix.value()
        });
        // Each of the five iterations magnifies the roundings before it.
        assert_close(&stepped[0], &stepped[1], 5.0 * SEVERAL_ROUNDINGS, "Muon");
    }
}

/// It stays within a hundredth of f32's, with weights of `dtype`.
pub fn check_a_gpts_loss_curve(precision: Precision, dtype: DType) {
    const TEXT: &[u8] = b"It was the best of times, it was the worst of times, it was the age of wisdom, it was \
        the age of foolishness, it was the epoch of belief, it was the epoch of incredulity, it was the season \
        of Light, it was the season of Darkness, it was the spring of hope, it was the winter of despair";
    for device in both() {
        let [found, expected] =
            [(precision, dtype), (Precision::F32, F32)].map(|(precision, dtype)| {
                let model = tiny_model("gpt2", &Generator::new(0, &device));
                model.cast_to(dtype);
                let (mut optimizer, mut scaler) =
                    (optim::AdamW::new(&model, 2e-3), LossScaler::new(&device));
                let step = |step: usize| {
                    let window =
                        |row: usize| &TEXT[(4 * step + row) * 37 % (TEXT.len() - 17)..][..17];
                    let tokens =
                        Tensor::from_slice(&[0, 1, 2, 3].map(window).concat(), [4, 17], &device);
                    let loss = with_precision(precision, || model.loss(&tokens));
                    let mut grads = if precision == Precision::Mixed {
                        scaler.backward(&loss)
                    } else {
                        loss.backward()
                    };
                    drop(optim::clip_grad_norm(&model, &mut grads, 1.0));
                    optimizer.step(&grads);
                    doubles(&loss)[0]
                };
                Vec::from_iter((0..60).map(step))
            });
        assert!(found != expected && expected[59] < 0.6 * expected[0], "{expected:?}");
        for (step, (found, expected)) in found.iter().zip(expected).enumerate() {
            assert!(
                is_within(*found, expected, 0.01 * expected),
                "{found}, not {expected}, at step {step}"
            );
        }
    }
}

#[test]
fn a_gpts_loss_curve_stays_within_a_hundredth_of_f32s() {
    check_a_gpts_loss_curve(Precision::Mixed, F32);
}

#[test]
fn scaling_saves_gradients_that_f16_would_lose() {
    let device = Device::cpu();
    let weight = Param::new(Tensor::ones([1, 1], &device));
    let loss = || {
        mixed(|| Tensor::ones([1], &device).linear(&weight.value(), None)).to_dtype(F32).sum(..)
            * 1e-8
    };
    assert_values(&loss().backward()[&weight], &[0.0], 0.0);
    let mut scaler = LossScaler::new(&device);
    assert_values(&scaler.scale(), &[65536.0], 0.0);
    assert_values(&scaler.backward(&loss())[&weight], &[1e-8], ONE_ROUNDING);
}

/// A loss whose gradient is `slope` everywhere.
fn sloping(param: &Param, slope: f32) -> Tensor {
    let value = param.value();
    (&value * vector(&[slope], value.device())).sum(..)
}

#[test]
fn the_scale_moves_as_pytorchs_does_and_resumes_from_a_checkpoint() {
    // From `torch.amp.GradScaler` with these settings, where each x is an overflow.
    const STEPS: &str = "....x..xx......x";
    const SCALES: [f64; 16] = [
        1000.0, 1000.0, 3000.0, 3000.0, 750.0, 750.0, 750.0, 187.5, 46.875, 46.875, 46.875,
        140.625, 140.625, 140.625, 421.875, 105.46875,
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scaler");
    for device in both() {
        let fresh =
            || LossScaler::new(&device).growth_factor(3.0).backoff_factor(0.25).growth_interval(3);
        let param = Param::new(vector(&[0.0], &device));
        let (mut optimizer, mut scaler) =
            (optim::Sgd::new(&param, 1.0), fresh().init_scale(1000.0));
        for (index, (step, scale)) in STEPS.chars().zip(SCALES).enumerate() {
            optimizer.step(
                &scaler.backward(&sloping(&param, if step == 'x' { f32::INFINITY } else { 1.0 })),
            );
            if index == 10 {
                Checkpoint::new().part("scaler", &mut scaler).save(&path).unwrap();
                scaler = fresh();
                Checkpoint::new().part("scaler", &mut scaler).load(&path).unwrap();
            }
            assert_values(&scaler.scale(), &[scale], 0.0);
        }
        assert_values(&param.value(), &[-12.0], 0.0);
        assert_eq!(scaler.skipped_steps().item::<i64>().unwrap(), 4);
    }
}

#[test]
fn the_scale_reaches_neither_zero_nor_infinity() {
    let device = Device::cpu();
    let param = Param::new(vector(&[0.0], &device));
    let mut scaler =
        LossScaler::new(&device).growth_factor(1e300).backoff_factor(1e-300).growth_interval(1);
    // A NaN loss takes the scale down to 1, and an infinite gradient of a finite loss all the way.
    let [flat, nan] = [0.0, f32::NAN].map(|slope| move |param: &Param| sloping(param, slope));
    let steep = |param: &Param| param.value().sqrt().sum(..);
    type Loss<'a> = &'a dyn Fn(&Param) -> Tensor;
    let steps: [(Loss, i32); 6] =
        [(&flat, 64), (&flat, 64), (&nan, 0), (&nan, 0), (&steep, -64), (&steep, -64)];
    for (loss, exponent) in steps {
        drop(scaler.backward(&loss(&param)));
        assert_values(&scaler.scale(), &[2f64.powi(exponent)], 0.0);
    }
    // It is finite only while it is scaled.
    let grads = scaler.backward(&(sloping(&param, 1e30) * 1e20));
    assert!(grads.overflowed().unwrap().item::<bool>().unwrap());
}

#[test]
fn an_overflow_skips_every_optimizers_step_whatever_is_done_to_the_gradients() {
    type MakeOptimizer = fn(&Param) -> Box<dyn Optimizer>;
    let optimizers: [MakeOptimizer; 9] = [
        |param| Box::new(optim::Sgd::new(param, 0.1).momentum(0.9)),
        |param| Box::new(optim::AdamW::new(param, 0.1)),
        |param| Box::new(optim::RmsProp::new(param, 0.1)),
        |param| Box::new(optim::Muon::new(param, 0.1)),
        |param| Box::new(optim::Adagrad::new(param, 0.1).lr_decay(0.5)),
        |param| Box::new(optim::Adafactor::new(param, 0.1)),
        |param| Box::new(optim::RAdam::new(param, 0.1)),
        |param| Box::new(optim::NAdam::new(param, 0.1)),
        |param| Box::new(optim::Lion::new(param, 0.1)),
    ];
    for (device, make) in both().iter().flat_map(|device| optimizers.map(|make| (device, make))) {
        let [param, twin] = [(); 2].map(|()| Param::new(Tensor::ones([2, 2], device)));
        let (mut optimizer, mut plain, mut scaler) =
            (make(&param), make(&twin), LossScaler::new(device));
        for slope in [0.5, -2.0] {
            let mut grads = scaler.backward(&sloping(&param, 1.0));
            grads += scaler.backward(&sloping(&param, 1e38));
            grads = sloping(&param, 1.0).backward() + grads.map(Tensor::ones_like);
            grads.insert(&param, Tensor::ones([2, 2], device));
            drop(optim::clip_grad_norm(&param, &mut grads, 1.0));
            optimizer.step(&grads);

            optimizer.step(&scaler.backward(&sloping(&param, slope)));
            plain.step(&sloping(&twin, slope).backward());
            assert_close(&param.value(), &twin.value(), 0.0, "after a skipped step");
        }
    }
}

#[test]
fn micro_batches_share_a_scale_and_count_as_one_step() {
    let device = Device::cpu();
    let (param, mut scaler) =
        (Param::new(vector(&[0.0], &device)), LossScaler::new(&device).growth_interval(2));
    let mut accumulate = |slopes: [f32; 3]| {
        scaler.accumulate(slopes.into_iter().map(|slope| sloping(&param, slope)))
    };
    let mut grads = accumulate([1.0, 2.0, 4.0]);
    assert_values(&grads[&param], &[7.0], 0.0);
    assert_values(&grads.remove(&param).unwrap(), &[7.0], 0.0);
    assert!(!grads.overflowed().unwrap().item::<bool>().unwrap());
    drop(accumulate([f32::NAN, f32::NAN, 1.0]));
    assert_values(&scaler.scale(), &[32768.0], 0.0);
    assert_values(&scaler.skipped_steps(), &[1.0], 0.0);
    assert!(sloping(&param, 1.0).backward().overflowed().is_none());
}

#[test]
fn one_bad_value_is_found_wherever_it_is() {
    // More than one dispatch can bind, with ends inside a vec4 and on either side of a span's.
    const SIZES: [usize; 10] = [1, 8191, 0, 3, 8192, 6, 8193, 4, 20_001, 2];
    for device in both().into_iter().chain(weakest_gpu()) {
        let params = SIZES.map(|size| Param::new(Tensor::zeros([size], &device)));
        let overflows = |bad: Option<(usize, usize, f32)>| {
            let term = |(index, param): (usize, &Param)| {
                let mut slopes = vec![-1.0; SIZES[index] + 3];
                // Beyond the gradient's end, in the same memory.
                slopes[SIZES[index]..].fill(f32::NAN);
                bad.iter().filter(|bad| bad.0 == index).for_each(|bad| slopes[bad.1] = bad.2);
                let slopes = vector(&slopes, &device).narrow(0, 0, SIZES[index]);
                param.value().with_hook(move |_| slopes.clone())
            };
            let loss = Tensor::cat(&Vec::from_iter(params.iter().enumerate().map(term)), 0).sum(..);
            LossScaler::new(&device).backward(&loss).overflowed().unwrap().item::<bool>().unwrap()
        };
        assert!(!overflows(None), "on {device}");
        for (index, size) in SIZES.into_iter().enumerate().filter(|&(_, size)| size > 0) {
            for (place, value) in
                [(0, f32::NAN), (size / 2, f32::INFINITY), (size - 1, f32::NEG_INFINITY)]
            {
                assert!(
                    overflows(Some((index, place, value))),
                    "{value} at {place} of {size} on {device}"
                );
            }
        }
    }
}

#[test]
fn a_fault_is_reported_and_leaves_the_scaler_working() {
    for device in both() {
        let param = Param::new(vector(&[0.0, 0.0], &device));
        let (mut optimizer, mut scaler) = (optim::Sgd::new(&param, 1.0), LossScaler::new(&device));
        let impossible = || Tensor::rand([1 << 58], &Generator::new(0, &device)).slice(s![0]);
        let bad_losses: [(&dyn Fn() -> Tensor, &str); 2] = [
            (&|| sloping(&param, 1.0) * impossible(), "bytes"),
            (
                &|| nn::cross_entropy(&param.value(), &(Tensor::from_slice(&[1], [], &device) + 1)),
                "out of range",
            ),
        ];
        for (done, (bad_loss, cause)) in (1..).zip(bad_losses) {
            optimizer.step(&scaler.backward(&bad_loss()));
            assert_fails(param.value().to_vec::<f32>(), cause);
            optimizer.step(&scaler.backward(&sloping(&param, 1.0)));
            assert_values(&param.value(), &[-f64::from(done); 2], 0.0);
            assert_values(&scaler.scale(), &[65536.0], 0.0);
        }
    }
}

#[test]
fn a_scaler_refuses_what_makes_no_sense() {
    let (scaler, x) = (|| LossScaler::new(&Device::cpu()), vector(&[1.0, 2.0], &Device::cpu()));
    refuses("init_scale must be from", || scaler().init_scale(0.0));
    refuses("growth_factor must be finite and at least 1", || scaler().growth_factor(0.5));
    refuses("backoff_factor must be between 0 and 1", || scaler().backoff_factor(1.0));
    refuses("growth_interval must be at least 1", || scaler().growth_interval(0));
    refuses("the loss must be one float", || scaler().backward(&x.requires_grad()));
    refuses("no history", || scaler().backward(&x.sum(..)));
    refuses("there are no losses", || scaler().accumulate([]));
    for gpu in &both()[1..] {
        let loss = x.to_device(gpu).requires_grad().sum(..);
        refuses("it was made for", || scaler().backward(&loss));
    }
}

#[test]
fn a_large_layer_of_odd_width_agrees_with_f64() {
    for device in both() {
        let rng = Generator::new(7, &device);
        let inputs =
            [&[1100, 16][..], &[1001, 16], &[1001]].map(|shape| Tensor::randn(shape, &rng));
        let results = |[x, weight, bias]: [Tensor; 3]| {
            let [x, weight, bias] = [x, weight, bias].map(|input| input.requires_grad());
            let layer = x.linear_activation(&weight, Some(&bias), Activation::Silu);
            let product = x.matmul(&weight.t().contiguous());
            let grads =
                (layer.to_dtype(x.dtype()) * product.to_dtype(x.dtype())).sum(..).backward();
            [layer, product, grads[&x].clone(), grads[&weight].clone(), grads[&bias].clone()]
        };
        let expected = results(inputs.each_ref().map(in_f64));
        for precision in [Precision::Mixed, Precision::Fast] {
            let actual = with_precision(precision, || results(inputs.clone()));
            for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                assert_close(actual, expected, 2e-3, &format!("{precision:?} result {index}"));
            }
        }
    }
}

#[test]
fn a_cast_between_halves_before_a_row_kernel_still_rounds() {
    for device in both() {
        let x = vector(&[1000.0, 1001.0], &device).to_dtype(DType::F16).unsqueeze(0);
        device.sync().unwrap();
        // In bf16 the two are equal.
        assert_values(&x.to_dtype(DType::BF16).softmax(1), &[0.5, 0.5], 0.0);
    }
}

#[test]
fn padding_never_makes_a_product_too_large() {
    // Each fills most of the 128 MiB that a buffer may have there.
    for (device, [rows, columns]) in
        weakest_gpu().iter().flat_map(|gpu| [(gpu, [5_000_000, 1]), (gpu, [260_000, 129])])
    {
        let (a, b) = (Tensor::ones([rows, 1], device), Tensor::ones([1, columns], device));
        let product = with_precision(Precision::Fast, || a.matmul(&b));
        assert_eq!(read(&product.slice(s![-1])), vec![1.0; columns]);
    }
}
