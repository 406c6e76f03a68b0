//! Continuing texts: in batches, by draws, and under a folder's defaults.

use serde_json::json;
use tapegrad::models::{CausalLm, GenerateOptions, LanguageModel, TokenStream};
use tapegrad::{nn, prelude::*};

use super::families::DECODERS;
use super::*;
use crate::support::*;

fn rows(tokens: &Tensor) -> Vec<Vec<i32>> {
    tokens.to_dtype(DType::I32).unbind(0).iter().map(|row| row.to_vec().unwrap()).collect()
}

/// Of 11, 3 and 7 tokens.
fn prompts(known: &Tensors) -> Vec<Vec<i32>> {
    let lengths = doubles(&known["attention_mask"].sum(1));
    rows(&known["input_ids"])
        .into_iter()
        .zip(lengths)
        .map(|(row, len)| row[..len as usize].into())
        .collect()
}

fn continued(known: &Tensors, answer: &str) -> Vec<Vec<i32>> {
    prompts(known)
        .into_iter()
        .zip(rows(&known[answer]))
        .map(|(prompt, new)| [prompt, new].concat())
        .collect()
}

fn twelve() -> GenerateOptions {
    GenerateOptions::new().max_new_tokens(12)
}

#[test]
fn a_batch_continues_as_in_transformers_and_as_each_prompt_alone() {
    for (device, kind) in both().iter().flat_map(|device| DECODERS.map(|kind| (device, kind))) {
        let (rng, known) = (&Generator::new(0, device), answers(kind, device));
        let (model, prompts) =
            (CausalLm::from_pretrained(folder(kind), rng).unwrap(), prompts(&known));
        for (answer, options) in
            [("greedy", twelve()), ("penalized", twelve().repetition_penalty(1.7))]
        {
            let expected = continued(&known, answer);
            assert_eq!(model.generate(&prompts, &options, rng).unwrap(), expected, "{kind}");
            assert_eq!(
                model.generate(&prompts[1..2], &options, rng).unwrap(),
                expected[1..2],
                "{kind}"
            );
        }
    }
}

#[test]
fn draws_follow_the_probabilities_of_transformers() {
    const DRAWS: usize = 2000;
    for device in both() {
        let (rng, known) = (&Generator::new(0, &device), answers("mistral", &device));
        let model = CausalLm::from_pretrained(folder("mistral"), rng).unwrap();
        let prompts = vec![prompts(&known).swap_remove(1); DRAWS];
        let plain = model.forward(&known["input_ids"]).slice(s![1, 2]).softmax(0);
        let one = GenerateOptions::new().max_new_tokens(1);
        for (options, expected) in [
            (
                one.clone().temperature(1.6).top_k(9).top_p(0.8).repetition_penalty(1.3),
                known["probabilities"].select(0, 1),
            ),
            (one.clone().top_k(0), plain.clone()),
            (one.clone().top_p(0.0), plain.eq(plain.max(0))),
            (one.temperature(1e-30), plain.eq(plain.max(0))),
        ] {
            let texts = model.generate(&prompts, &options, rng).unwrap();
            for (token, probability) in (0..).zip(doubles(&expected)) {
                let share =
                    texts.iter().filter(|text| text[3] == token).count() as f64 / DRAWS as f64;
                let deviation = (probability * (1.0 - probability) / DRAWS as f64).sqrt();
                assert!(
                    (share - probability).abs() <= 4.0 * deviation,
                    "{options:?}: {token} has {share}, not {probability}"
                );
            }
        }
    }
}

#[test]
fn each_text_ends_at_its_own_stop_token_and_a_stream_gives_the_same() {
    let (rng, known) = (&cpu_rng(), answers("qwen3", &Device::cpu()));
    let (model, prompts) =
        (CausalLm::from_pretrained(folder("qwen3"), rng).unwrap(), prompts(&known));
    let new = rows(&known["penalized"]);
    let stops = [new[0][1], new[2][4]];
    let options = twelve().repetition_penalty(1.7).stop_tokens(&stops);
    let texts = model.generate(&prompts, &options, rng).unwrap();
    let steps =
        model.stream(&prompts, &options, rng).unwrap().collect::<Result<Vec<_>, _>>().unwrap();
    for (row, new) in new.iter().enumerate() {
        let before = new.iter().take_while(|token| !stops.contains(token)).count();
        assert_eq!(texts[row], [&prompts[row], &new[..12.min(before + 1)]].concat());
        assert_eq!(Vec::from_iter(steps.iter().filter_map(|step| step[row])), new[..before]);
    }
    assert_eq!(model.generate(&prompts, &twelve().max_new_tokens(0), rng).unwrap(), prompts);
    assert!(model.generate(&[], &twelve(), rng).unwrap().is_empty());
}

#[test]
fn a_long_text_ends_at_the_context_and_the_others_go_on() {
    let rng = &cpu_rng();
    let model = CausalLm::from_pretrained(folder("gpt2"), rng).unwrap();
    let (prompts, options) =
        ([Vec::from_iter(0..21), vec![3, 1]], twelve().repetition_penalty(1.5));
    assert_warns("a text ends at the model's context of 24", || {
        model.generate(&prompts, &options, rng)
    });
    let texts = model.generate(&prompts, &options, rng).unwrap();
    assert_eq!([texts[0].len(), texts[1].len()], [25, 14]);
    assert_eq!(texts[1..], model.generate(&prompts[1..], &options, rng).unwrap());
    assert_fails(
        model.generate(&[vec![0; 25]], &options, rng),
        "a prompt has 25 tokens, and this model's context is 24",
    );
    assert_fails(model.generate(&[vec![]], &options, rng), "the prompt is empty");
    assert_fails(model.generate(&[vec![23]], &options, rng), "index 23 is out of range");

    // Longer than the pieces in which it is read.
    let model = CausalLm::from_pretrained(
        changed("qwen2", &json!({"max_position_embeddings": 999})).path(),
        rng,
    )
    .unwrap();
    let long = Tensor::randint(0, 23, [1, 600], rng);
    let texts = model.generate(&[rows(&long).remove(0), vec![5]], &twelve(), rng).unwrap();
    assert_values(&model.forward(&long).slice(s![0, -1]).argmax(0), &[texts[0][600].into()], 0.0);
    assert_eq!(texts[1..], model.generate(&[vec![5]], &twelve(), rng).unwrap());

    model.parameters()[0].set(Tensor::full([23, 8], f32::NAN, rng.device()));
    for options in [twelve(), twelve().top_p(0.5)] {
        assert_fails(model.generate(&[vec![5]], &options, rng), "predictions are not finite");
    }
}

#[test]
fn what_is_not_set_comes_from_the_folder() {
    let known = answers("qwen3", &Device::cpu());
    let (prompts, penalized) = (prompts(&known), continued(&known, "penalized"));
    let under = |defaults: Value, prompts: &[Vec<i32>], options: GenerateOptions| {
        let (copy, out) = (changed("qwen3", &json!({})), tempfile::tempdir().unwrap());
        change(copy.path().join("generation_config.json"), &defaults);
        CausalLm::from_pretrained(copy.path(), &cpu_rng())
            .unwrap()
            .save_pretrained(out.path())
            .unwrap();
        CausalLm::from_pretrained(out.path(), &cpu_rng()).unwrap().generate(
            prompts,
            &options,
            &cpu_rng(),
        )
    };
    let texts = |defaults, options| under(defaults, &prompts, options).unwrap();
    let (new, greedy) = (GenerateOptions::new, continued(&known, "greedy"));
    assert_eq!(
        texts(json!({"max_new_tokens": 12, "repetition_penalty": 1.7, "temperature": 9}), new()),
        penalized
    );
    assert_eq!(
        texts(json!({"max_length": 14}), new()),
        Vec::from_iter(greedy.iter().map(|text| &text[..14]))
    );
    assert_eq!(texts(json!({}), new())[1].len(), 23);
    let hot = json!({"do_sample": true, "temperature": 9, "top_k": 4});
    assert_eq!(texts(hot.clone(), twelve()), texts(json!({}), twelve().temperature(9.0).top_k(4)));
    assert_ne!(texts(hot.clone(), twelve()), greedy);
    assert_eq!(texts(hot, twelve().temperature(0.0)), greedy);
    assert_eq!(texts(json!({"eos_token_id": [99, greedy[1][3]]}), twelve())[1], greedy[1][..4]);
    assert_eq!(
        under(json!({}), &[vec![]], twelve()).unwrap(),
        under(json!({}), &[vec![2]], twelve()).unwrap()
    );

    for (name, value) in [("num_beams", json!(4)), ("min_p", json!(0.1)), ("top_p", json!("high"))]
    {
        assert_fails(
            under(json!({name: value}), &prompts, twelve()),
            &format!("generation_config.json: {name}"),
        );
        assert_eq!(texts(json!({name: value}), twelve().model_defaults(false)), greedy);
    }
    assert_fails(under(json!({"max_length": 11}), &prompts, new()), "max_length is 11");
    refuses("from 0 to 1", || new().top_p(1.5));
    refuses("not negative", || new().temperature(f64::NAN));
    refuses("must be positive", || new().repetition_penalty(0.0));
}

#[test]
fn an_architecture_that_would_see_padding_or_forget_its_past_is_told_so() {
    /// With the flag it appends to the cache.
    #[derive(Module)]
    struct Bigram(nn::Embedding, bool);
    impl LanguageModel for Bigram {
        fn next_logits(&self, tokens: &Tensor, cache: &mut nn::KvCache) -> Tensor {
            let x = self.0.forward(tokens);
            (if self.1 { cache.append(0, &x, &x).0 } else { x }).select(1, -1)
        }
    }
    let (rng, unequal) = (&cpu_rng(), &[vec![1], vec![1, 2]]);
    let [idle, appends]: [&dyn LanguageModel; 2] = [
        &Bigram(nn::Embedding::new(5, 5, rng), false),
        &Bigram(nn::Embedding::new(5, 5, rng), true),
    ];
    refuses("left the cache at 0 of 2", || idle.generate(unequal, &twelve(), rng));
    refuses("does not hide the padding", || appends.generate(unequal, &twelve(), rng));
    let mut stream = TokenStream::new(appends, &unequal[1..], &twelve(), rng).unwrap();
    let token = stream.next().unwrap().unwrap()[0].unwrap();
    assert_eq!(stream.text(0), [1, 2, token]);
}
