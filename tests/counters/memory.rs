//! How much memory some work takes.

use tapegrad::prelude::*;
use tapegrad::{AttentionOptions, nn, optim};

use crate::{on_each_device, peak_growth};

const MATRIX: [usize; 2] = [256, 256];
const MATRIX_BYTES: u64 = 4 * 256 * 256;

#[test]
fn a_frozen_matrix_gets_no_gradient() {
    on_each_device(|device, rng| {
        let (frozen, x) =
            (Tensor::randn([512, 512], rng), Tensor::randn([512], rng).requires_grad());
        let loss = (x.linear(&frozen, None) + frozen.matmul(&x)).sum(..);
        assert!(peak_growth(device, || loss.backward()) < 512 * 512, "on {device}");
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
fn einsum_avoids_large_intermediates() {
    on_each_device(|device, rng| {
        let [u, v, w] =
            [&[2000, 2][..], &[2, 2000], &[2000]].map(|shape| Tensor::randn(shape, rng));
        let products = || {
            [
                Tensor::einsum("ij,jk,k->i", &[&u, &v, &w]),
                Tensor::einsum("i,k,ij,jk->", &[&w, &w, &u, &v]),
            ]
        };
        assert!(peak_growth(device, products) < 100_000, "a 2000 × 2000 product was formed");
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

#[test]
fn what_nobody_holds_is_never_written() {
    on_each_device(|device, rng| {
        let x = Tensor::randn(MATRIX, rng);
        assert_eq!(peak_growth(device, || ((&x + 1).exp() * &x).tanh()), MATRIX_BYTES);
        assert!(peak_growth(device, || (&x - 1).square().sum(1)) < MATRIX_BYTES / 8);
    });
}

#[test]
fn buffers_serve_again_within_a_plan_and_in_place() {
    on_each_device(|device, rng| {
        let x = Tensor::randn(MATRIX, rng);
        let softened = || (0..10).fold(x.clone(), |x, _| x.softmax(1) * 2);
        assert_eq!(peak_growth(device, softened), 2 * MATRIX_BYTES);
        assert_eq!(peak_growth(device, || { x }.exp()), 0);
    });
}

#[test]
fn a_running_sum_of_products_does_not_hold_its_terms() {
    on_each_device(|device, rng| {
        let vectors = [(); 20].map(|()| Tensor::randn([256, 2], rng));
        let sum = || vectors.iter().map(|v| v.matmul(&v.t())).reduce(|sum, term| sum + term);
        assert_eq!(peak_growth(device, sum), 2 * MATRIX_BYTES);
    });
}

#[test]
fn an_optimizer_updates_in_place() {
    on_each_device(|device, rng| {
        for dtype in [DType::F32, DType::BF16] {
            let weights = [(); 3].map(|()| Param::new(Tensor::randn(MATRIX, rng).to_dtype(dtype)));
            let mut optimizer = optim::AdamW::new(&weights, 0.1);
            let terms = weights.iter().map(|weight| weight.value().square().sum(..));
            let gradients = terms.reduce(|sum, term| sum + term).unwrap().backward();
            optimizer.step(&gradients);
            assert!(
                peak_growth(device, || optimizer.step(&gradients)) < MATRIX_BYTES / 8,
                "{dtype} on {device}"
            );
        }
    });
}

#[test]
fn a_loop_that_never_reads_stays_flat() {
    on_each_device(|device, rng| {
        let weight = Tensor::randn([8, 8], rng);
        let peak_over = |passes| {
            let feed = |x: Tensor, _| {
                (x.matmul(&weight) + Tensor::from_slice(&[1.0f32; 8], [8], device)).tanh()
            };
            peak_growth(device, || (0..passes).fold(weight.clone(), feed))
        };
        // Were the work to pile up, so would the uploads that it holds.
        assert!(peak_over(9000) < peak_over(3000) * 11 / 10, "on {device}");
    });
}

#[test]
fn neither_fusing_nor_reusing_keeps_many_temporaries_alive() {
    on_each_device(|device, rng| {
        let [a, b] = [(); 2].map(|()| Tensor::randn(MATRIX, rng));
        let (v, column) = (Tensor::randn([256, 2], rng), Tensor::randn([256, 1], rng));
        let symmetrised = |sum: Tensor, i| {
            let term = &a * i + &b;
            sum + &term + term.t()
        };
        assert!(peak_growth(device, || (0..30).fold(a.clone(), symmetrised)) <= 3 * MATRIX_BYTES);

        let siblings = || (0..10).map(|i| (&a * i).exp().matmul(&column)).reduce(|a, b| a + b);
        assert!(peak_growth(device, siblings) < 2 * MATRIX_BYTES);

        // The second pass computes each chunk again, so as not to store them.
        let chunks = Vec::from_iter((0..12).map(|i| &v + i));
        let two_passes = || {
            let scores = |chunk: &Tensor| chunk.matmul(&v.t());
            let peaks = Vec::from_iter(chunks.iter().map(|chunk| scores(chunk).max_keepdim(1)));
            let totals =
                chunks.iter().zip(peaks).map(|(chunk, peak)| (scores(chunk) - peak).exp().sum(1));
            Vec::from_iter(totals)
        };
        assert!(peak_growth(device, two_passes) < 2 * MATRIX_BYTES);
    });
}

#[test]
fn a_head_holds_one_chunk_of_its_logits() {
    on_each_device(|device, rng| {
        // Lavapipe would take long over the products, and follows the same plan.
        if crate::devices::is_software(device) {
            return;
        }
        let [hidden, weight] =
            [[2048, 4], [16_380, 4]].map(|shape| Tensor::randn(shape, rng).requires_grad());
        let labels = Tensor::from_slice(&[3; 2048], [2048], device);
        let peak = peak_growth(device, || {
            nn::linear_cross_entropy(&hidden, &weight, None, &labels).backward()
        });
        // All would take 128 MiB.
        assert!(peak < 40 << 20, "{peak} on {device}");
    });
}

#[test]
fn attention_takes_memory_in_proportion_to_its_length() {
    on_each_device(|device, rng| {
        // Both are long enough for a large GPU's tensor cores, whose route has a buffer of its own.
        let [short, long] = [640, 1280].map(|tokens| {
            let [q, k, v] =
                [6, 1, 1].map(|heads| Tensor::randn([heads, tokens, 8], rng).requires_grad());
            let padding = Tensor::rand([tokens], rng).lt(0.1);
            let (causal, bias) = (
                AttentionOptions::new().causal(true),
                Tensor::randn([6, 1, tokens], rng).requires_grad(),
            );
            let documents = Tensor::rand([tokens], rng).lt(0.01);
            let others = causal
                .clone()
                .dropout(0.1, rng)
                .sliding_window(300)
                .soft_cap(30.0)
                .bias(&bias)
                .documents(&documents);
            [causal.key_padding_mask(&padding), others].map(|options| {
                peak_growth(device, || {
                    q.scaled_dot_product_attention(&k, &v, &options).square().sum(..).backward()
                })
            })
        });
        // The scores of one head would take over 6 MiB.
        for (short, long) in short.into_iter().zip(long) {
            assert!(long <= 2 * short && long < 2 << 20, "{short} and {long} on {device}");
        }
    });
}

#[test]
fn dropout_keeps_no_mask() {
    on_each_device(|device, rng| {
        let x = Tensor::randn(MATRIX, rng).requires_grad();
        let [shallow, deep] = [2, 20].map(|layers| {
            let layer = |x: Tensor, _| {
                device.flush();
                x.dropout(0.1, rng)
            };
            peak_growth(device, || (0..layers).fold(x.clone(), layer))
        });
        assert!(deep <= shallow + MATRIX_BYTES / 4, "{shallow} and {deep} on {device}");
    });
}

#[test]
fn an_empty_start_gives_a_cache_no_more_room_than_a_token_would() {
    on_each_device(|device, _| {
        let (mut cache, none) = (nn::KvCache::new(), Tensor::zeros([64, 32, 0, 128], device));
        assert!(peak_growth(device, || cache.append(0, &none, &none)) <= 4 << 20);
    });
}
