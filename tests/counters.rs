//! Tests that read a device's counters. They have a process of their own, and take turns in it.

#[path = "suite/devices.rs"]
mod devices;

use std::sync::{Mutex, PoisonError};

use tapegrad::prelude::*;
use tapegrad::{nn, optim};

fn on_each_device(test: impl Fn(&Device, &Generator)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    for device in devices::both() {
        test(&device, &Generator::new(0, &device));
        // Work in flight holds buffers, which the next test would count.
        device.sync().unwrap();
    }
}

/// The kernels that it takes to compute what `work` returns.
fn dispatches<T>(device: &Device, work: impl FnOnce() -> T) -> u64 {
    device.sync().unwrap();
    let before = device.stats().dispatches;
    let _held = work();
    device.sync().unwrap();
    device.stats().dispatches - before
}

#[test]
fn ops_record_work_and_only_what_is_held_runs() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([4, 6], rng);
        let count = dispatches(device, || {
            let before = device.stats().dispatches;
            let (kept, _dropped) = (x.exp().sin(), x.cos().tanh());
            assert_eq!(device.stats().dispatches, before);
            kept
        });
        assert_eq!(count, 2);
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
            (&|| x.rms_norm(&b, 1e-6), 4),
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
fn an_optimizer_takes_one_kernel_a_parameter() {
    on_each_device(|device, rng| {
        let model = nn::SwiGlu::new(4, 6, rng);
        let (mut sgd, mut adamw) =
            (optim::Sgd::new(&model, 0.1).momentum(0.9), optim::AdamW::new(&model, 0.1));
        let grads = model.forward(&Tensor::randn([4], rng)).sum(..).backward();
        adamw.step(&grads);
        assert_eq!(dispatches(device, || sgd.step(&grads)), 3);
        // One more counts the step for all.
        assert_eq!(dispatches(device, || adamw.step(&grads)), 4);
    });
}

#[test]
fn a_frozen_matrix_gets_no_gradient() {
    on_each_device(|device, rng| {
        let (frozen, x) =
            (Tensor::randn([512, 512], rng), Tensor::randn([512], rng).requires_grad());
        let loss = (x.linear(&frozen, None) + frozen.matmul(&x)).sum(..);
        device.sync().unwrap();
        device.reset_peak_bytes();
        let before = device.stats().live_bytes;
        loss.backward()[&x].to_vec::<f32>().unwrap();
        assert!(device.stats().peak_bytes - before < 512 * 512, "on {device}");
    });
}

#[test]
fn a_warm_training_loop_allocates_and_compiles_nothing() {
    on_each_device(|device, rng| {
        let start = device.stats().live_bytes;
        {
            let (model, x) = (nn::Linear::new(6, 3, rng), Tensor::randn([5, 6], rng));
            let mut optimizer = optim::AdamW::new(&model, 0.1);
            let mut train = |steps: i32| {
                for step in 0..steps {
                    optimizer.set_lr(0.99f64.powi(step));
                    optimizer.step(
                        &nn::mse_loss(&model.forward(&x), &(x.narrow(1, 0, 3) * step)).backward(),
                    );
                }
                device.sync().unwrap();
                let stats = device.stats();
                (stats.buffers_created, stats.pipelines_compiled, stats.live_bytes)
            };
            assert_eq!(train(3), train(100), "on {device}");
        }
        assert_eq!(device.stats().live_bytes, start, "on {device}");
    });
}

#[test]
fn checks_of_computed_labels_do_not_pile_up() {
    on_each_device(|device, rng| {
        let (model, x) = (nn::Linear::new(6, 3, rng), Tensor::randn([5, 6], rng));
        let (mut optimizer, mut total) = (optim::Sgd::new(&model, 0.1), Tensor::zeros([], device));
        let mut live_after = |steps| {
            for _ in 0..steps {
                let loss = nn::cross_entropy(&model.forward(&x), &x.narrow(1, 0, 3).argmax(1));
                total += loss.detach();
                optimizer.step(&loss.backward());
            }
            device.stats().live_bytes
        };
        // Each check that stayed would keep 256 bytes.
        assert!(live_after(10) + 20 * 256 > live_after(200), "on {device}");
    });
}

#[test]
fn a_frozen_layer_does_not_keep_its_input() {
    on_each_device(|device, rng| {
        let (x, frozen) =
            (Tensor::randn([512, 64], rng).requires_grad(), Tensor::randn([1, 64], rng));
        device.sync().unwrap();
        let before = device.stats().live_bytes;
        let loss = (&x + 1).linear(&frozen, None).sum(..);
        device.sync().unwrap();
        assert!(device.stats().live_bytes < before + 512 * 64, "on {device}");
        assert_eq!(
            loss.backward()[&x].slice(s![7]).to_vec::<f32>().unwrap(),
            frozen.to_vec::<f32>().unwrap()
        );
    });
}

#[test]
fn halves_take_sixteen_bits() {
    on_each_device(|device, rng| {
        let before = device.stats().live_bytes;
        let halves = [DType::F16, DType::BF16]
            .map(|dtype| Tensor::randn([1 << 20], rng).to_dtype(dtype).exp());
        device.sync().unwrap();
        assert_eq!(device.stats().live_bytes - before, 2 * 2 * halves[0].numel() as u64);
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
fn einsum_avoids_large_intermediates() {
    on_each_device(|device, rng| {
        let [u, v, w] =
            [&[2000, 2][..], &[2, 2000], &[2000]].map(|shape| Tensor::randn(shape, rng));
        device.sync().unwrap();
        device.reset_peak_bytes();
        let before = device.stats().live_bytes;
        let _held = [
            Tensor::einsum("ij,jk,k->i", &[&u, &v, &w]),
            Tensor::einsum("i,k,ij,jk->", &[&w, &w, &u, &v]),
        ];
        device.sync().unwrap();
        assert!(device.stats().peak_bytes - before < 100_000, "a 2000 × 2000 product was formed");
    });
}

#[test]
fn a_convolution_keeps_no_windows_for_its_backward_pass() {
    on_each_device(|device, rng| {
        let [x, weight] =
            [[4, 8, 16, 16], [8, 8, 3, 3]].map(|shape| Tensor::randn(shape, rng).requires_grad());
        device.sync().unwrap();
        let before = device.stats().live_bytes;
        let output = x.conv2d(&weight, None, &tapegrad::ConvOptions::new().padding(1));
        device.sync().unwrap();
        assert_eq!(device.stats().live_bytes - before, 4 * output.numel() as u64);
    });
}
