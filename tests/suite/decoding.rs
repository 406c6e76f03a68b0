//! Generating with a cache, against whole passes in f64.

use serde_json::json;
use tapegrad::AttentionOptions;
use tapegrad::autograd::capture;
use tapegrad::nn::{self, CausalLm, KvCache};
use tapegrad::prelude::*;

use crate::support::*;

const KINDS: [&str; 2] = ["gpt2", "llama"];
const VOCABULARY: i64 = 70;

/// Wide enough for the kernels of a few rows, with every parameter random and exact in bf16. The second is its twin in f64.
fn twins(kind: &str, device: &Device) -> [CausalLm; 2] {
    let config = json!({
        "model_type": kind, "vocab_size": VOCABULARY, "hidden_size": 72, "intermediate_size": 100,
        "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2,
        "max_position_embeddings": 600, "attention_bias": true,
    });
    let rng = Generator::new(0, &Device::cpu());
    let model = CausalLm::from_config(&config.to_string(), &rng).unwrap();
    for param in model.parameters() {
        let values = param.value() + Tensor::randn(param.shape(), &rng) / 8;
        param.set(values.to_dtype(DType::BF16).to_dtype(DType::F32));
    }
    model.eval();
    let exact = model.deep_copy();
    exact.cast_to(DType::F64);
    model.move_to(device).unwrap();
    [model, exact]
}

fn tokens(shape: [usize; 2]) -> Tensor {
    Tensor::randint(0, VOCABULARY, shape, &Generator::new(1, &Device::cpu()))
}

/// The logits of a prompt of `first` tokens, and then of the others one at a time.
fn decoded(model: &CausalLm, tokens: &Tensor, first: usize, mut cache: KvCache) -> Tensor {
    let tokens = tokens.to_device(model.parameters()[0].value().device());
    let sizes = Vec::from_iter([first].into_iter().chain(vec![1; tokens.shape()[1] - first]));
    let pieces = tokens.split_with_sizes(sizes, 1).into_iter();
    Tensor::cat(
        &Vec::from_iter(pieces.map(|piece| no_grad(|| model.forward_cached(&piece, &mut cache)))),
        1,
    )
}

#[test]
fn single_tokens_give_the_logits_of_a_whole_pass() {
    for (device, kind) in both().iter().flat_map(|device| KINDS.map(|kind| (device, kind))) {
        let [model, exact] = twins(kind, device);
        // Rows behind the norm, rows without it, and a cache that outgrows its first buffers.
        for (shape, first) in [([1, 8], 3), ([3, 4], 1), ([7, 3], 1), ([1, 259], 254)] {
            let (tokens, context) = (tokens(shape), format!("{kind} on {shape:?}"));
            assert_close(
                &decoded(&model, &tokens, first, KvCache::new()),
                &exact.forward(&tokens),
                1e-5,
                &context,
            );
        }
        let (tokens, cache) = (tokens([1, 6]), || KvCache::with_capacity(4));
        for (precision, dtype) in [(Precision::Mixed, DType::F16), (Precision::F32, DType::BF16)] {
            model.cast_to(if dtype == DType::BF16 { dtype } else { DType::F32 });
            let logits = with_precision(precision, || decoded(&model, &tokens, 1, cache()));
            assert_eq!(logits.dtype(), dtype);
            assert_close(
                &logits,
                &exact.forward(&tokens),
                if dtype == DType::F16 { 4e-3 } else { 4e-2 },
                kind,
            );
        }
    }
}

#[test]
fn a_norm_before_a_few_rows_takes_values_of_any_size() {
    for (device, kind) in both().iter().flat_map(|device| KINDS.map(|kind| (device, kind))) {
        for (factor, shift) in [(1e25, 0.0), (1e-25, 0.0), (0.0, 0.0), (1.0, 1024.0), (0.0, 1e30)] {
            let [model, _] = twins(kind, device);
            let is_table =
                |name: &str| ["wte", "wpe", "embed_tokens"].iter().any(|own| name.contains(own));
            for (_, table) in
                model.named_parameters().into_iter().filter(|(name, _)| is_table(name))
            {
                table.set(table.value() * factor + shift);
            }
            // A capture keeps the norms apart.
            let tokens = tokens([1, 2]).to_device(device);
            let (expected, seen) = capture(&model, || no_grad(|| model.forward(&tokens)));
            assert!(
                seen.keys()
                    .any(|name| name.ends_with("c_attn.output") || name.ends_with("q_proj.output"))
            );
            assert_close(
                &no_grad(|| model.forward(&tokens)),
                &expected,
                1e-4,
                &format!("{kind} times {factor} plus {shift}"),
            );
        }
    }
}

#[test]
fn texts_of_unequal_length_give_what_each_gives_alone() {
    for (device, kind) in both().iter().flat_map(|device| KINDS.map(|kind| (device, kind))) {
        let ([model, exact], padding, tokens) = (twins(kind, device), [0, 19, 7], tokens([3, 24]));
        let logits =
            decoded(&model, &tokens, 20, KvCache::with_capacity(22).left_padding(&padding));
        for (row, start) in padding.into_iter().enumerate() {
            let alone = exact.forward(&tokens.slice(s![row..row + 1, start..]));
            assert_close(&logits.slice(s![row..row + 1, start..]), &alone, 1e-5, kind);
        }
        assert!(read(&logits).iter().all(|logit| logit.is_finite()));
        let (mut cache, tokens) = (KvCache::new().left_padding(&[1, 0]), tokens.to_device(device));
        refuses("padding of 2 texts", || model.forward_cached(&tokens, &mut cache));
    }
}

#[test]
fn a_clone_goes_its_own_way_and_nothing_truncated_is_seen() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let [x, y] = [(); 2].map(|()| Tensor::randn([1, 2, 5, 4], &rng));
        let (mut cache, options) = (KvCache::new(), AttentionOptions::new().sliding_window(3));
        let (earlier, _) = cache.append(0, &x.narrow(2, 0, 4), &x.narrow(2, 0, 4));
        let (mut clone, spoiled) = (cache.clone(), y.full_like(f32::NAN));
        _ = clone.append(0, &spoiled, &spoiled);
        clone.truncate(4);
        for (cache, last) in [(&mut cache, x.narrow(2, 4, 1)), (&mut clone, y.narrow(2, 4, 1))] {
            let all = in_f64(&Tensor::cat(&[&earlier, &last], 2));
            let expected =
                all.scaled_dot_product_attention(&all, &all, &options.clone().causal(true));
            assert_close(
                &cache.attend(0, &last, &last, &last, &options),
                &expected.narrow(2, 4, 1),
                1e-6,
                "attend",
            );
        }
        assert_eq!(read(&earlier), read(&x.narrow(2, 0, 4)));

        // A mask counts the keys that there are, and not the room.
        let only_the_first =
            Tensor::from_slice(&[true, false, false, false, false, false], [6], &device);
        let last = y.narrow(2, 0, 1);
        let mixed =
            cache.attend(0, &last, &last, &last, &AttentionOptions::new().mask(&only_the_first));
        assert_close(&mixed, &x.narrow(2, 0, 1), 1e-6, "a mask");
        refuses("are not among", || KvCache::new().attend(0, &x, &last, &last, &options));
        let (wide, seen) = (Tensor::ones([1, 2, 1, 3], &device), cache.len());
        refuses("do not fit", || cache.attend(0, &wide, &last, &last, &options));
        assert_eq!(cache.len(), seen);
        refuses("has seen 6", || cache.clone().left_padding(&[1]));
        refuses("cat: ", || cache.append(0, &last.narrow(1, 0, 1), &last.narrow(1, 0, 1)));
    }
}

#[test]
fn many_rows_share_one_matmul_and_adapters_are_not_passed_over() {
    for device in both() {
        let [model, exact] = twins("llama", &device);
        let tokens = tokens([40, 27]);
        let (found, expected) =
            (model.loss(&tokens.to_device(&device)).backward(), exact.loss(&tokens).backward());
        for ((name, own), twin) in model.named_parameters().into_iter().zip(exact.parameters()) {
            assert_close(&found[&own], &expected[&twin], 1e-4, &name);
        }

        nn::Lora::new(2).attach(&model, &Generator::new(0, &device));
        nn::Lora::adapters(&model).values().for_each(|param| param.set(param.value() + 0.125));
        let tokens = tokens.slice(s![..1, ..2]).to_device(&device);
        let expected = model.forward(&tokens);
        assert_close(&no_grad(|| model.forward(&tokens)), &expected, 1e-5, "with adapters");
    }
}
