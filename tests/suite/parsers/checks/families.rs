//! The `config.json` of any family, as a new model.

use std::fs;

use tapegrad::models::{CausalLm, ImageClassifier, MaskedLm, TextClassifier, TokenBatch};
use tapegrad::prelude::*;

use super::{contents, expect_clear};

/// A larger model is built, but not run.
const MAX_PARAMETERS: usize = 20_000;

pub fn seeds() -> Vec<Vec<u8>> {
    let kinds = [
        "mistral",
        "qwen2",
        "gemma3",
        "roberta-texts",
        "distilbert-words",
        "vit",
        "resnet-bottleneck",
        "timm-vit",
        "timm-resnext",
    ];
    kinds.map(|kind| fs::read(format!("tests/fixtures/models/{kind}/config.json")).unwrap()).into()
}

/// A model that is accepted runs.
pub fn check(input: &[u8]) -> bool {
    let (text, rng) = (&*String::from_utf8_lossy(input), &Generator::new(0, &Device::cpu()));
    let batch = TokenBatch::padded(&[[0]], 0, rng.device());
    [
        run(CausalLm::from_config(text, rng), |model| Some(model.forward_with(&batch))),
        run(TextClassifier::from_config(text, rng), |model| Some(model.forward(&batch))),
        run(MaskedLm::from_config(text, rng), |model| Some(model.forward(&batch))),
        run(ImageClassifier::from_config(text, rng), |model| {
            _ = model.transform().inspect_err(|why| expect_clear(why, "config.json".as_ref()));
            // Only a ResNet takes any size.
            let (_, first) = model
                .named_parameters()
                .into_iter()
                .next()
                .filter(|(name, _)| name.contains("conv"))?;
            Some(model.forward(&Tensor::ones([1, first.shape()[1], 5, 5], rng.device())))
        }),
    ]
    .contains(&true)
}

fn run<M: Module>(model: tapegrad::Result<M>, forward: impl Fn(&M) -> Option<Tensor>) -> bool {
    let Ok(model) = model.inspect_err(|why| expect_clear(why, "config.json".as_ref())) else {
        return false;
    };
    model.eval();
    if model.num_parameters() <= MAX_PARAMETERS {
        assert!(forward(&model).iter().all(|outputs| contents(outputs).0[0] == 1));
    }
    true
}
