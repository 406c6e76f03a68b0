//! The classes that the labels name, and the examples that are held out.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::Hash;

use rand::prelude::*;
use unicode_normalization::UnicodeNormalization;

use crate::{Result, note};

/// The classes that the summary lists.
pub const MAX_SHOWN: usize = 20;

pub struct Example<T> {
    pub input: T,
    pub label: String,
    /// Its file and line, or its path.
    pub place: String,
}

pub struct Split<T> {
    pub classes: Vec<String>,
    pub train: Vec<Example<T>>,
    pub held_out: Vec<Example<T>>,
}

impl<T: Eq + Hash> Split<T> {
    /// Without `test`, it holds out a `share` of each class.
    pub fn new(
        mut data: Vec<Example<T>>,
        mut test: Option<Vec<Example<T>>>,
        share: f64,
        seed: u64,
    ) -> Result<Self> {
        // macOS writes an accent apart from its letter.
        for example in data.iter_mut().chain(test.iter_mut().flatten()) {
            example.label = example.label.nfc().collect();
        }
        let classes = classes_of(&data)?;
        let (mut train, mut held_out) = (Vec::new(), Vec::new());
        if let Some(test) = test {
            if let Some(Example { label, place, .. }) =
                test.iter().find(|own| !classes.contains(&own.label))
            {
                return Err(
                    format!("{place}: the label {label:?} is not among those of --data").into()
                );
            }
            (train, held_out) = (data, test);
        } else {
            let (mut by_class, mut rng) =
                (BTreeMap::<_, Vec<_>>::new(), StdRng::seed_from_u64(seed));
            data.into_iter()
                .for_each(|own| by_class.entry(own.label.clone()).or_default().push(own));
            for mut examples in by_class.into_values() {
                // A row of totals, or a slip of the hand, looks like this.
                if let [Example { label, place, .. }] = &examples[..] {
                    return Err(format!("{place}: this is the only example of {label:?}, so none can be held out; remove it, or give --test").into());
                }
                examples.shuffle(&mut rng);
                let count =
                    ((examples.len() as f64 * share).round() as usize).clamp(1, examples.len() - 1);
                held_out.extend(examples.drain(..count));
                train.extend(examples);
            }
        }
        let trained = HashSet::<&T>::from_iter(train.iter().map(|own| &own.input));
        if let count @ 1.. = held_out.iter().filter(|own| trained.contains(&own.input)).count() {
            note(format_args!(
                "{count} of the held-out examples are also trained on, which flatters the accuracy"
            ));
        }
        Ok(Self { classes, train, held_out })
    }
}

impl<T> fmt::Display for Split<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { classes, train, held_out } = self;
        let count =
            |class: &str| train.iter().chain(held_out).filter(|own| own.label == class).count();
        let shown = Vec::from_iter(
            classes.iter().take(MAX_SHOWN).map(|class| format!("{class:?} ({})", count(class))),
        );
        let more = if classes.len() > MAX_SHOWN { ", …" } else { "" };
        write!(f, "{} examples to train on and {} held out, ", train.len(), held_out.len())?;
        write!(f, "in {} classes: {}{more}", classes.len(), shown.join(", "))
    }
}

/// Numbers come first, by their values. Two spellings of what may be one class are refused.
fn classes_of<T>(examples: &[Example<T>]) -> Result<Vec<String>> {
    let mut spellings = BTreeMap::<String, &Example<T>>::new();
    for example @ Example { label, place, .. } in examples {
        let plain = number(label).map_or_else(
            || label.to_lowercase().split_whitespace().collect(),
            |own| own.to_string(),
        );
        let first = spellings.entry(plain).or_insert(example);
        if first.label != *label {
            let (other, its_place) = (&first.label, &first.place);
            return Err(format!("{place}: the label {label:?} may be the {other:?} of {its_place}; spell each class one way").into());
        }
    }
    let mut classes = Vec::from_iter(spellings.into_values().map(|first| first.label.clone()));
    classes.sort_by(|a, b| {
        number(a).unwrap_or(f64::INFINITY).total_cmp(&number(b).unwrap_or(f64::INFINITY))
    });
    match &classes[..] {
        [only] => {
            Err(format!("every example has the label {only:?}, and it takes two classes").into())
        }
        _ => Ok(classes),
    }
}

fn number(label: &str) -> Option<f64> {
    label.parse().ok().filter(|value: &f64| value.is_finite())
}
