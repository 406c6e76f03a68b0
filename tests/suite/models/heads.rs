//! New heads, the names of classes, and the pooling of sentences.

use serde_json::json;
use tapegrad::models::{
    ImageClassifier, MaskedLm, SentenceEncoder, TextClassifier, TokenClassifier,
};
use tapegrad::{io, prelude::*};
use tempfile::tempdir;

use super::*;
use crate::support::*;

/// The names of the parameters whose values are not those in `kind`'s file.
fn new_names(model: &impl Module, kind: &str) -> Vec<String> {
    let weights = io::load(folder(kind), &Device::cpu()).unwrap();
    let in_file =
        |name: &str| weights.iter().find(|(own, _)| name == *own || name == format!("bert.{own}"));
    let is_new = |(name, param): &(String, Param)| {
        in_file(name).is_none_or(|(_, old)| read(old) != read(&param.value()))
    };
    model
        .named_parameters()
        .into_iter()
        .filter(is_new)
        .map(|(name, _)| name)
        .filter(|name| name.ends_with("weight"))
        .collect()
}

#[test]
fn a_new_head_replaces_any_other_and_keeps_the_rest() {
    let rng = &cpu_rng();
    for (kind, expected) in [
        ("bert-texts", &["classifier.weight"][..]),
        ("bert-sentences", &["classifier.weight"]),
        ("bert-tokens", &["bert.pooler.dense.weight", "classifier.weight"]),
        ("roberta-words", &["classifier.dense.weight", "classifier.out_proj.weight"]),
        ("distilbert-words", &["pre_classifier.weight", "classifier.weight"]),
    ] {
        let (model, out) =
            (TextClassifier::with_new_head(folder(kind), 3, rng).unwrap(), tempdir().unwrap());
        assert_eq!(new_names(&model, kind), expected);
        let batch = batch_of(&answers(kind, rng.device()));
        assert!(
            read(&model.forward(&batch)).iter().all(|logit| (1e-9..1.0).contains(&logit.abs())),
            "{kind}"
        );
        model.clone().with_labels(&["b", "\"é\"", "a"]).save_pretrained(out.path()).unwrap();
        let saved = TextClassifier::from_pretrained(out.path(), rng).unwrap();
        assert_eq!(read(&saved.forward(&batch)), read(&model.forward(&batch)));
        assert_eq!(
            [saved.labels(), model.labels()],
            [["b", "\"é\"", "a"], ["LABEL_0", "LABEL_1", "LABEL_2"]]
        );
    }
    let model = TokenClassifier::with_new_head(folder("roberta-texts"), 12, rng).unwrap();
    assert_eq!(new_names(&model, "roberta-texts"), ["classifier.weight"]);
    refuses("2 names do not fit 12 classes", || model.with_labels(&["a", "b"]));
    let base = folder("bert-texts");
    refuses("have 0 classes", || TextClassifier::with_new_head(&base, 0, rng));

    for (kind, head) in [
        ("vit", "classifier"),
        ("resnet-basic", "classifier.1"),
        ("timm-vit", "head"),
        ("timm-resnet", "fc"),
    ] {
        let (names, out) =
            (Vec::from_iter((0..11).map(|class| format!("class {class}"))), tempdir().unwrap());
        let model =
            ImageClassifier::with_new_head(folder(kind), 11, rng).unwrap().with_labels(&names);
        assert_eq!(new_names(&model, kind), [format!("{head}.weight")]);
        model.save_pretrained(out.path()).unwrap();
        assert_eq!(ImageClassifier::from_pretrained(out.path(), rng).unwrap().labels(), names);
    }
}

#[test]
fn an_untrained_head_is_never_made_unasked() {
    let rng = &cpu_rng();
    assert_fails(TextClassifier::from_pretrained(folder("bert-words"), rng), "use with_new_head");
    assert_fails(TokenClassifier::from_pretrained(folder("bert-texts"), rng), "use with_new_head");
    assert_fails(MaskedLm::from_pretrained(folder("bert-texts"), rng), "missing: cls.predictions");
    let holed = changed("bert-words", &json!({}));
    rename_weights(holed.path(), |name| (!name.contains("layer.1.output")).then(|| name.into()));
    assert_fails(
        TextClassifier::with_new_head(holed.path(), 2, rng),
        "missing: bert.encoder.layer.1.output",
    );
}

#[test]
fn sentences_are_pooled_as_their_folder_says() {
    let (rng, known) = (&cpu_rng(), answers("bert-sentences", &Device::cpu()));
    let (copy, batch) = (changed("bert-sentences", &json!({})), batch_of(&known));
    let load = || SentenceEncoder::from_pretrained(copy.path(), rng);
    // The second text has three tokens.
    let tokens = load().unwrap().token_embeddings(&batch).slice(s![1, ..3]);
    for (settings, expected) in [
        (json!({"pooling_mode_cls_token": true}), tokens.select(0, 0)),
        (json!({"pooling_mode": "max"}), tokens.max(0)),
    ] {
        std::fs::write(copy.path().join("1_Pooling/config.json"), settings.to_string()).unwrap();
        assert_close(
            &load().unwrap().forward(&batch).select(0, 1),
            &expected.normalize(2.0, 0, 0.0),
            1e-6,
            "pooled",
        );
    }
    change(copy.path().join("1_Pooling/config.json"), &json!({"pooling_mode": ["mean", "max"]}));
    assert_fails(load(), "pooling_mode is [\"mean\",\"max\"]");
    let dense = json!([{"path": "", "type": "sentence_transformers.models.Dense"}]);
    std::fs::write(copy.path().join("modules.json"), dense.to_string()).unwrap();
    assert_fails(load(), "models.Dense\", which is not supported");
    std::fs::remove_file(copy.path().join("modules.json")).unwrap();
    assert_close(&load().unwrap().forward(&batch).select(0, 1), &tokens.mean(0), 1e-6, "plain");
}
