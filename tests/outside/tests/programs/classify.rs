//! The `classify` example, on tiny models and on data that the tests make.

use image::{DynamicImage, ImageFormat, Rgb, RgbImage};
use serde_json::json;
use tapegrad::models::{ImageClassifier, TextClassifier};

use super::lm::Workdir;
use super::*;

const CLASSIFY: &str = "classify-under-test";

impl Workdir {
    fn classify(&self, device: &Device, line: &str) -> String {
        succeed(CLASSIFY, device, &Vec::from_iter(self.words(line).iter().map(|word| &**word)))
    }

    #[track_caller]
    fn cannot_classify(&self, line: &str, cause: &str) {
        refused(CLASSIFY, &Vec::from_iter(self.words(line).iter().map(|word| &**word)), cause);
    }
}

/// Each has a comma, and some a line break or quotes.
fn reviews() -> Vec<[String; 2]> {
    let subjects = ["the film was", "it was very", "a \"café\" plot,", "the\nplot was"];
    let verdicts =
        [("good", "liked"), ("fine", "liked"), ("bad", "not liked"), ("dull", "not liked")];
    let all = subjects.iter().flat_map(|subject| verdicts.map(|verdict| (subject, verdict)));
    all.flat_map(|(subject, (word, label))| {
        [",", ", !"].map(|end| [format!("{subject} {word}{end}"), label.into()])
    })
    .collect()
}

fn csv(header: &str, delimiter: char) -> String {
    let rows = reviews()
        .into_iter()
        .map(|[text, label]| format!("\"{}\"{delimiter}{label}\n", text.replace('"', "\"\"")));
    format!("{header}\n{}", String::from_iter(rows))
}

fn with_encoder() -> Workdir {
    let workdir = Workdir::new();
    let config = json!({
        "model_type": "bert", "vocab_size": 23, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1,
        "num_attention_heads": 2, "max_position_embeddings": 14, "initializer_range": 0.2, "hidden_dropout_prob": 0,
        "attention_probs_dropout_prob": 0,
    });
    let model =
        TextClassifier::from_config(&config.to_string(), &Generator::new(0, &Device::cpu()))
            .unwrap();
    model.save_pretrained(workdir.path("base")).unwrap();
    copy_folder(&fixture("tokenizers/bert"), &workdir.path("base"));
    workdir.write("data.csv", csv("text,label", ','));
    workdir
}

/// In `data`: reddish and bluish images of several sizes, formats and colour types.
fn with_images(kind: &str) -> Workdir {
    let workdir = Workdir::new();
    copy_folder(&fixture(&format!("models/{kind}")), &workdir.path("base"));
    workdir.write("base/preprocessor_config.json", json!({"size": 16}).to_string());
    for (class, colour) in [("red", [250, 30, 20]), ("blue", [10, 40, 240])] {
        std::fs::create_dir_all(workdir.path(&format!("data/{class}/more"))).unwrap();
        workdir.write(&format!("data/{class}/.DS_Store"), "");
        for (at, name) in
            (0..10).zip(["a.png", "b.JPG", "more/c.bmp", "d.webp", "e.gif"].into_iter().cycle())
        {
            let pixel = |x: u32, y: u32| {
                Rgb(colour.map(|own: u32| own.saturating_sub((x * y + at) % 30) as u8))
            };
            let image = DynamicImage::from(RgbImage::from_fn(9 + 3 * at, 30 - at, pixel));
            let image = if at == 5 { image.into_rgba16().into() } else { image };
            image
                .save(
                    workdir.path(&format!("data/{class}/{}", name.replace('.', &format!("{at}.")))),
                )
                .unwrap();
        }
    }
    workdir
}

#[test]
fn it_learns_texts_and_the_saved_model_measures_the_same() {
    for (device, flags) in devices::both()
        .iter()
        .zip(["--lora 8 --epochs 60 --log-dir @log", "--precision mixed --epochs 25"])
    {
        let workdir = with_encoder();
        let printed = workdir.classify(
            device,
            &format!("--model @base --data @data.csv --batch 13 --lr 2e-2 --out @out {flags}"),
        );
        assert!(printed.starts_with("26 examples to train on and 6 held out, in 2 classes: \"liked\" (16), \"not liked\" (16)\n"), "{printed}");
        assert!(printed.ends_with("accuracy 1.0000 (6 of 6)\n"), "{printed}");
        let measured =
            workdir.classify(device, "--model @out --data @data.csv --test @data.csv --epochs 0");
        assert!(measured.ends_with("(32 of 32)\n"), "{measured}");
        workdir.cannot_classify("--model @base --data @data.csv --out @new/../out", "is not empty");
    }
}

#[test]
fn it_learns_images_of_any_size_and_format() {
    for (kind, device) in
        ["timm-vit", "resnet-basic"].into_iter().zip(devices::both().into_iter().rev().cycle())
    {
        let workdir = with_images(kind);
        let printed = workdir.classify(
            &device,
            "--model @base --data @data --epochs 12 --batch 5 --lr 2e-2 --out @out",
        );
        assert!(
            printed.starts_with("16 examples") && printed.ends_with("accuracy 1.0000 (4 of 4)\n"),
            "{printed}"
        );
        let saved =
            ImageClassifier::from_pretrained(workdir.path("out"), &Generator::new(0, &device))
                .unwrap();
        assert_eq!(saved.labels(), ["blue", "red"]);
        saved.transform().unwrap();
    }
}

#[test]
fn texts_are_read_the_same_however_they_were_saved() {
    let workdir = with_encoder();
    let measure = |contents: &[u8], flags: &str| {
        workdir.write("other", contents);
        workdir.classify(&Device::cpu(), &format!("--model @base --data @other --epochs 1{flags}"))
    };
    let (plain, from_excel) = (
        csv("text,label", ','),
        format!("\u{feff}sep=;\nMy reviews;\n\n{};\n", csv(" Text ;LABEL;", ';'))
            .replace('\n', "\r\n"),
    );
    let lines = reviews()
        .into_iter()
        .map(|[text, label]| format!("{}\n\n", json!({"id": 1, "label": label, "sentence": text})));
    let expected = measure(plain.as_bytes(), "");
    assert!(measure("text,label\na,é\nb,e\u{301}\nc,x\nd,x".as_bytes(), "").contains("\"é\" (2)"));
    for contents in [
        from_excel.into_bytes(),
        format!("\u{feff}{}", csv("review\tsentiment", '\t'))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        format!("{plain}text,label").into(),
        String::from_iter(lines).into(),
    ] {
        assert_eq!(measure(&contents, ""), expected);
    }
    assert_eq!(
        measure(csv("said|rating", '|').as_bytes(), " --text-column said --label-column rating"),
        expected
    );
    assert!(
        measure(b"text\tlabel\n\"a\t10\n\"bad\" film\t10\ngood\t9\nfine\t9\n", " --no-quotes")
            .contains("\"9\" (2), \"10\" (2)")
    );
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    let workdir = with_encoder();
    let good = "text,label\n\"good,\nfine\",1\n\nbad,0\n";
    for (contents, cause) in [
        (format!("{good}fine, good,1"), "line 6: it has 3 fields, and the header 2"),
        (
            "text,label,\ngood,1\nfine, good,0".into(),
            "line 3: it has 3 fields, and the first row 2",
        ),
        (format!("{good}fine"), "line 6: it has 1 fields"),
        (format!("{good}fine,NA"), "line 6: its label is \"NA\""),
        (format!("{good} ,1"), "line 6: its text is empty"),
        (format!("{good}fine,1.0"), "line 6: the label \"1.0\" may be the \"1\" of"),
        (format!("{good}fine,1\ndull,0\nTotal,2"), "line 8: this is the only example of \"2\""),
        ("label,text\n1,\"good\n0,bad\n1,\"fine\"\n".into(), "line 2: a quoted field does not end"),
        ("label,text\n0,bad\n1,\"good\n0,dull\n".into(), "line 3: a quoted field does not end"),
        ("label,text,notes\n0,bad,\n1,the film, was fine,\n".into(), "line 3: it has 4 fields"),
        ("good,1\nbad,0\n".into(), "name one with --text-column"),
        ("text,class,target\ngood,1,2\n".into(), "both \"class\" and \"target\" may be meant"),
        ("text,label\n".into(), "it has no examples"),
        ("text,label\na,1\nb,1".into(), "it takes two classes"),
        (
            "{\"text\": \"a\", \"label\": 1}\n{\"text\": \"b\", \"label\": [1, 2]}".into(),
            "line 2: its label is [1,2]",
        ),
        (
            "{\"text\": \"a\", \"label\": 1}\n{\"text\": \"b\"".into(),
            "line 2: this is not one JSON value",
        ),
    ] {
        workdir.write("bad", contents);
        workdir.cannot_classify("--model @base --data @bad --out @new", cause);
    }
    workdir.cannot_classify("--model @base --data @data.csv --epochs 0", "but it has [\"LABEL_0\"");
    workdir.write("bad", good);
    workdir.cannot_classify(
        "--model @base --data @data.csv --test @bad",
        "line 2: the label \"1\" is not among those of --data",
    );
    workdir
        .cannot_classify("--model @base --data @data.csv --max-length 15", "over this model's 14");
    workdir.cannot_classify("--model @base --data @data.csv --lr 1e30", "the model is not saved");
    assert!(!Path::new(&workdir.path("new")).exists());
}

#[test]
fn a_bad_image_is_named_by_its_path_before_any_training() {
    let workdir = with_images("resnet-basic");
    let (jpeg, png) = (workdir.read("data/red/b1.JPG"), workdir.read("data/red/a0.png"));
    let mut strip = std::io::Cursor::new(Vec::new());
    RgbImage::new(300, 2).write_to(&mut strip, ImageFormat::Png).unwrap();
    for (name, contents, cause) in [
        ("red/x.jpg", &jpeg[..jpeg.len() - 20], "x.jpg: this JPEG is truncated"),
        ("red/x.png", &png[..png.len() / 2], "x.png: "),
        ("blue/x.png", b"<html>", "x.png: "),
        ("blue/x.heic", b"", "x.heic: "),
        ("blue/x.png", strip.get_ref(), "x.png: its sides of 300 and 2"),
        ("x.png", &png, "x.png: this image is in no class's folder"),
    ] {
        workdir.write(&format!("data/{name}"), contents);
        workdir.cannot_classify("--model @base --data @data", cause);
        std::fs::remove_file(workdir.path(&format!("data/{name}"))).unwrap();
    }
    workdir.cannot_classify("--model @base --data @data --lora 2", "a ResNet has none");
    std::fs::create_dir(workdir.path("split")).unwrap();
    std::fs::rename(workdir.path("data"), workdir.path("split/Training")).unwrap();
    workdir.cannot_classify("--model @base --data @split", "it is split already");
}
