//! PyTorch's answers. The table writes its questions when `scripts/fixtures.py` asks, and that
//! script stores the answers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use tapegrad::io;
use tapegrad::prelude::*;

use super::samples::{Sample, digest, upstream};
use super::{Row, spellings, table};
use crate::support::*;

/// Built in, since a browser has no files.
static ANSWERS: LazyLock<BTreeMap<String, Tensor>> = LazyLock::new(|| {
    io::load_bytes(include_bytes!("../../../fixtures/ops.safetensors"), &Device::cpu()).unwrap()
});

pub struct Answer {
    pub output: &'static Tensor,
    /// Those of all float inputs, end to end.
    pub gradients: Option<&'static Tensor>,
}

impl Row {
    /// `None` if PyTorch refused the sample.
    pub(super) fn answer(&self, sample: &Sample) -> Option<Answer> {
        let key = format!("{}/{}", self.name, sample.name);
        Some(Answer { output: ANSWERS.get(&key)?, gradients: ANSWERS.get(&format!("{key}/g")) })
    }

    /// The result, and the gradients of all float inputs under [`upstream`], end to end.
    pub(super) fn evaluate(&self, inputs: &[Tensor]) -> (Tensor, Vec<f64>) {
        let track = |x: &Tensor| if has_gradients(x) { x.requires_grad() } else { x.clone() };
        let inputs: Vec<_> = inputs.iter().map(track).collect();
        let output = (self.op)(&inputs);
        let grads = output.is_tracked().then(|| (&output * upstream(&output)).sum(..).backward());
        let gradient = |x: &Tensor| match grads.as_ref().and_then(|grads| grads.get(x)) {
            Some(gradient) => {
                assert_eq!(
                    (gradient.shape(), gradient.dtype()),
                    (x.shape(), x.dtype()),
                    "a gradient"
                );
                doubles(gradient)
            }
            None => vec![0.0; as_reals(x).numel()],
        };
        let gradients = inputs.iter().filter(|x| x.is_tracked()).flat_map(gradient).collect();
        (output, gradients)
    }

    /// Compares the result, and the gradients if PyTorch has any, with its answer.
    pub(super) fn expect(&self, inputs: &[Tensor], answer: &Answer, context: &str) {
        let (output, gradients) = self.evaluate(inputs);
        assert_close(&output, answer.output, self.tolerance, context);
        if let Some(expected) = answer.gradients {
            assert_near(
                &gradients,
                &doubles(expected),
                self.tolerance,
                &format!("{context} gradients"),
            );
        }
    }
}

#[test]
fn the_fixture_answers_this_very_table() {
    let (mut questions, mut inputs) = (Vec::new(), Vec::new());
    for row in table().into_iter().chain(spellings::table()) {
        let derived = [
            row.shape_samples(),
            row.nonfinite_samples(),
            row.integer_samples(),
            Vec::from_iter(row.complex_sample()),
        ];
        for sample in [row.main_sample()].into_iter().chain(derived.into_iter().flatten()) {
            let key = format!("{}/{}", row.name, sample.name);
            inputs.extend(
                ('a'..).zip(sample.inputs).map(|(letter, x)| (format!("{key}/{letter}"), x)),
            );
            questions.push((key, row.torch, sample.has_gradients));
        }
    }
    let text = serde_json::to_string(&questions).unwrap();
    let values =
        inputs.iter().flat_map(|(_, x)| doubles(x)).flat_map(|x| x.to_string().into_bytes());
    let digest = digest(text.bytes().chain(values)) as i64;
    if let Some(folder) = std::env::var_os("TAPEGRAD_QUESTIONS").map(PathBuf::from) {
        inputs.push(("digest".into(), Tensor::full([], digest, &Device::cpu())));
        io::save(folder.join("inputs.safetensors"), inputs).unwrap();
        return std::fs::write(folder.join("questions.json"), text).unwrap();
    }
    assert_eq!(
        ANSWERS["digest"].item::<i64>().unwrap(),
        digest,
        "the table changed: run scripts/fixtures.py"
    );
}
