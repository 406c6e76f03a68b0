//! How many kernels some work takes.

use tapegrad::prelude::*;
use tapegrad::{GpuOptions, nn, optim, with_fusion};

use crate::{dispatches, on_each_device};

#[test]
fn ops_record_work_and_only_what_is_held_runs() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([4, 6], rng);
        let count = dispatches(device, || {
            let before = device.stats().dispatches;
            let (kept, _dropped) = (x.exp().sin(), x.cos().cumsum(0));
            assert_eq!(device.stats().dispatches, before);
            kept
        });
        assert_eq!(count, 1);
    });
}

#[test]
fn views_copy_nothing_and_matmul_reads_them_in_place() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([40, 40], rng);
        let view =
            || x.t().slice(s![1.., ..;2]).reshape([39, 4, 5]).unsqueeze(0).expand([2, -1, -1, -1]);
        assert_eq!(dispatches(device, view), 0);
        for (a, b) in [(&x, &x), (&x.t(), &x), (&x, &x.t()), (&x.t(), &x.t())] {
            assert_eq!(dispatches(device, || a.matmul(b)), 1);
        }
    });
}

#[test]
fn fused_ops_take_one_kernel_forward_and_few_backward() {
    on_each_device(|device, rng| {
        let [x, w, b] =
            [&[8, 8][..], &[8, 8], &[8]].map(|shape| Tensor::randn(shape, rng).requires_grad());
        let labels = Tensor::from_slice(&[1; 8], [8], device);
        let each = nn::CrossEntropyLoss::new().reduction(nn::Reduction::None);
        // Backward, the sum's gradient of ones may take a kernel to put in memory.
        let ops: [(&dyn Fn() -> Tensor, u64); 5] = [
            (&|| x.linear_activation(&w, Some(&b), Activation::Gelu), 4),
            (&|| x.swiglu(&w), 1),
            (&|| x.rms_norm(Some(&b), 1e-6), 2),
            (&|| x.softmax(-1), 2),
            (&|| each.forward(&x, &labels), 2),
        ];
        for (index, (op, backward)) in ops.into_iter().enumerate() {
            assert_eq!(dispatches(device, op), 1, "op {index} on {device}");
            let loss = op().sum(..);
            assert_eq!(dispatches(device, || loss.backward()), backward, "op {index} on {device}");
        }
    });
}

#[test]
fn updates_of_bf16_weights_share_a_dispatch_though_the_backward_pass_widened_them() {
    on_each_device(|device, rng| {
        let bf16 = || Tensor::randn([256, 256], rng).to_dtype(DType::BF16);
        let (weights, x) = ([(); 3].map(|()| Param::new(bf16())), bf16());
        let mut optimizer = optim::Sgd::new(&weights, 0.1);
        device.flush();
        let ((), profile) = device.profile(|| {
            let y = weights.iter().fold(x, |x, weight| x.linear(&weight.value(), None));
            let grads = y.sum(..).backward();
            drop(y);
            optimizer.step(&grads);
        });
        let plans = profile.describe_plans();
        assert!(
            plans.lines().any(|line| line.contains("sub") && line.ends_with("on 3 tensors")),
            "{plans}"
        );
    });
}

#[test]
fn contractions_copy_only_where_strides_cannot_serve() {
    on_each_device(|device, rng| {
        let [a, b, c] =
            [&[4, 6, 70, 8][..], &[8, 6, 4], &[6, 5]].map(|shape| Tensor::randn(shape, rng));
        // Batch axes in any order; inner axes that merge in memory's order; free axes that do not.
        assert_eq!(dispatches(device, || Tensor::einsum("abik,kba->iab", &[&a, &b])), 1);
        assert_eq!(dispatches(device, || a.tensordot(&a, ([1, 0], [1, 0]))), 1);
        assert_eq!(dispatches(device, || Tensor::einsum("abik,bj->jkia", &[&a, &c])), 1);
        // Each operand's inner axes merge only in its own order, so the smaller one is copied.
        assert_eq!(dispatches(device, || Tensor::einsum("abik,cba->ikc", &[&a, &b])), 2);
    });
}

#[test]
fn plain_ops_fuse() {
    on_each_device(|device, rng| {
        let [g, u, c, w] = [(); 4].map(|()| Tensor::randn([64, 64], rng));
        let (bias, rows) = (Tensor::randn([64], rng), Tensor::from_slice(&[3, 1], [2], device));
        let cases: [(&str, &dyn Fn() -> Tensor, u64); 14] = [
            ("gate", &|| g.silu() * &u, 1),
            ("sum and product", &|| (&g + &u) * c.relu(), 1),
            ("epilogue", &|| g.matmul(&w.t()).silu(), 1),
            ("residual layer", &|| (g.matmul(&w) + &bias).gelu() + &u, 1),
            ("batched layer", &|| (g.reshape([4, 16, 64]).matmul(&w) + &bias).relu(), 1),
            ("casts", &|| (g.to_dtype(DType::F16) * 2).gt(&u).to_dtype(DType::I64) + 1, 1),
            (
                "views",
                &|| ((&g + &bias).t().slice(s![1.., ..;2]).exp().reshape([-1]) * 2).flip(0),
                1,
            ),
            ("gather", &|| g.index_select(0, &rows).exp() + &bias, 1),
            ("mask", &|| (&g * 2).tril(0), 1),
            ("reduction", &|| (&g - &u).square().mean(1).sqrt(), 1),
            ("reduction across", &|| (g.exp() * &bias).sum(0), 1),
            ("repeated map", &|| (&g * 2).softmax(1) + (&g * 2).softmax(1), 3),
            ("repeated matmul", &|| g.matmul(&w).tanh() * g.matmul(&w), 1),
            (
                "diamond",
                &|| {
                    let shared = &g * &u;
                    shared.sin() + shared.cos() * shared
                },
                1,
            ),
        ];
        for (name, case, expected) in cases {
            let count = with_precision(Precision::Strict, || dispatches(device, case));
            assert_eq!(count, expected, "{name} on {device}");
        }
        let large = Tensor::randn([512, 512], rng);
        let dear_scalar = || &large * bias.narrow(0, 0, 1).lgamma();
        assert_eq!(dispatches(device, dear_scalar), 2, "it is not computed at every position");
        let siblings = || [&g * &u, &g + &u];
        assert_eq!(dispatches(device, siblings), 1);
        assert_eq!(with_fusion(false, || dispatches(device, || (&g + &u) * c.relu())), 3);
    });
}

#[test]
fn backward_passes_fuse() {
    on_each_device(|device, rng| {
        let [g, u, target] = [(); 3].map(|()| Tensor::randn([64, 64], rng).requires_grad());
        let loss = (g.silu() * &u * target.detach()).sum(..);
        assert_eq!(dispatches(device, || loss.backward()), 1, "on {device}");
    });
}

#[test]
fn a_kernel_is_split_at_the_binding_limit() {
    on_each_device(|device, _| {
        let weakest =
            device.is_gpu().then(|| GpuOptions::new().webgpu_limits(true).open().unwrap());
        // Each kernel stores one sum, and all but the first read one.
        let (device, expected) = weakest.as_ref().map_or((device, 1), |weakest| (weakest, 7));
        let terms = Vec::from_iter((0..40).map(|i| Tensor::from_slice(&[i as f32], [1], device)));
        let sum = || terms[1..].iter().fold(terms[0].clone(), |sum, term| sum + term);
        assert_eq!(dispatches(device, sum), expected, "on {device}");
        assert_eq!(sum().item::<f32>().unwrap(), 780.0);
    });
}

#[test]
fn small_parameters_share_their_updates() {
    on_each_device(|device, rng| {
        let model = nn::SwiGlu::new(4, 6, rng);
        let (mut sgd, mut adamw) =
            (optim::Sgd::new(&model, 0.1).momentum(0.9), optim::AdamW::new(&model, 0.1));
        let grads = model.forward(&Tensor::randn([4], rng)).sum(..).backward();
        adamw.step(&grads);
        assert_eq!(dispatches(device, || sgd.step(&grads)), 1);
        // One more counts the step for all.
        assert_eq!(dispatches(device, || adamw.step(&grads)), 2);
    });
}

#[test]
fn a_step_of_the_mlp_benchmark_takes_at_most_twenty() {
    on_each_device(|device, rng| {
        let layers =
            [(784, 512), (512, 512), (512, 10)].map(|(from, to)| nn::Linear::new(from, to, rng));
        let (x, labels) =
            (Tensor::randn([128, 784], rng), Tensor::from_slice(&[3; 128], [128], device));
        let mut optimizer = optim::AdamW::new(&layers, 1e-3);
        let mut step = || {
            let hidden = layers[..2].iter().fold(x.clone(), |x, layer| layer.forward(&x).relu());
            let loss = nn::cross_entropy(&layers[2].forward(&hidden), &labels);
            optimizer.step(&loss.backward());
            loss
        };
        drop(step());
        let count = dispatches(device, step);
        assert!(count <= 20, "{count} on {device}");
    });
}

#[test]
fn a_small_head_costs_what_its_parts_do() {
    on_each_device(|device, rng| {
        let [hidden, weight] =
            [[12, 8], [10, 8]].map(|shape| Tensor::randn(shape, rng).requires_grad());
        let frozen = weight.detach();
        for label in [3, -100] {
            let labels = Tensor::from_slice(&[[3, label]; 6].concat(), [12], device);
            let step = |loss: Tensor| (loss.backward(), loss);
            let fused = |weight| nn::linear_cross_entropy(&hidden, weight, None, &labels);
            let plain = || nn::cross_entropy(&hidden.linear(&weight, None), &labels);
            let [own, theirs] =
                [dispatches(device, || step(fused(&weight))), dispatches(device, || step(plain()))];
            assert!(own <= theirs + 1, "{own} against {theirs} on {device}");

            // Gradients come with the loss, but only those that can be asked for.
            let alone = dispatches(device, || tapegrad::no_grad(|| fused(&weight)));
            assert!(alone <= dispatches(device, plain) + 1, "{alone} on {device}");
            let [some, all] = [&frozen, &weight].map(|weight| dispatches(device, || fused(weight)));
            assert!(alone + 2 <= some && some + 1 == all, "{alone}, {some}, {all} on {device}");
        }
    });
}

#[test]
fn a_layer_norm_is_one_kernel() {
    on_each_device(|device, rng| {
        let (norm, x) = (nn::LayerNorm::new(64, device), Tensor::randn([8, 64], rng));
        norm.parameters().iter().for_each(|param| param.set(Tensor::randn([64], rng)));
        assert_eq!(dispatches(device, || norm.forward(&x)), 1, "on {device}");
    });
}

#[test]
fn clipping_runs_nothing_by_itself() {
    on_each_device(|device, rng| {
        let (model, x) = (nn::Linear::new(4, 4, rng), Tensor::randn([8, 4], rng));
        device.sync().unwrap();
        let (before, mut gradients) =
            (device.stats().dispatches, model.forward(&x).sum(..).backward());
        let _norm = optim::clip_grad_norm(&model, &mut gradients, 1.0);
        assert_eq!(device.stats().dispatches, before, "on {device}");
    });
}

#[test]
fn a_resumed_optimizer_takes_no_more_kernels() {
    on_each_device(|device, rng| {
        let (folder, model) =
            (tempfile::tempdir().unwrap(), [(); 6].map(|()| Param::new(Tensor::randn([4], rng))));
        let (path, mut optimizer) = (folder.path().join("run"), optim::AdamW::new(&model, 0.1));
        let step = |optimizer: &mut optim::AdamW| {
            let loss = Tensor::stack(&model.each_ref().map(Param::value), 0).square().sum(..);
            dispatches(device, || optimizer.step(&loss.backward()))
        };
        let [_, steady] = [(); 2].map(|()| step(&mut optimizer));
        let mut checkpoint = tapegrad::io::Checkpoint::new().part("optimizer", &mut optimizer);
        checkpoint.save(&path).and_then(|()| checkpoint.load(&path)).unwrap();
        assert_eq!(step(&mut optimizer), steady, "on {device}");
    });
}

#[test]
fn dropout_is_part_of_the_matmul_before_it() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([40, 40], rng);
        assert_eq!(dispatches(device, || x.matmul(&x).dropout(0.5, rng) + &x), 2);
    });
}
