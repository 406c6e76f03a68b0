//! Reading an `einsum` equation.

use crate::ir::Dims;

/// A letter's label is its code. The axes of an ellipsis count from its end, up from here.
const FIRST_ELLIPSIS_LABEL: usize = 128;

/// A label for each axis of each operand, and of the result.
pub(super) struct Equation {
    pub operands: Vec<Dims>,
    pub result: Dims,
}

/// Letters, and the place among them of an ellipsis.
struct Term {
    letters: Dims,
    ellipsis: Option<usize>,
}

impl Equation {
    pub fn parse(text: &str, shapes: &[&[usize]]) -> Result<Self, String> {
        let text = text.replace(char::is_whitespace, "");
        let (left, right) =
            text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        let terms: Vec<_> = left.split(',').collect();
        let (named, given) = (terms.len(), shapes.len());
        if named != given {
            return Err(format!("it names {named} operands, but there are {given}"));
        }
        let (mut operands, mut widest) = (Vec::new(), 0);
        for (text, shape) in terms.into_iter().zip(shapes) {
            let term = Term::parse(text)?;
            let spare = shape.len().checked_sub(term.letters.len());
            let spare = spare.filter(|&spare| spare == 0 || term.ellipsis.is_some());
            let spare = spare.ok_or_else(|| format!("{text:?} does not fit shape {shape:?}"))?;
            widest = widest.max(spare);
            operands.push(term.labels(spare));
        }

        let uses = |label: &usize| operands.iter().flatten().filter(|&used| used == label).count();
        let result = match right {
            Some(text) => Term::parse(text)?,
            None => Term {
                letters: (0..FIRST_ELLIPSIS_LABEL).filter(|label| uses(label) == 1).collect(),
                ellipsis: Some(0),
            },
        };
        for (place, letter) in result.letters.iter().enumerate() {
            if uses(letter) == 0 {
                return Err(format!("no operand has the result's {}", describe(*letter)));
            }
            if result.letters[..place].contains(letter) {
                return Err(format!("the result repeats {}", describe(*letter)));
            }
        }
        Ok(Self { result: result.labels(widest), operands })
    }
}

impl Term {
    fn parse(text: &str) -> Result<Self, String> {
        let letters = text.replacen("...", "", 1);
        if let Some(stray) = letters.chars().find(|c| !c.is_ascii_alphabetic()) {
            return Err(format!("{stray:?} is neither a letter nor part of a term's one `...`"));
        }
        Ok(Self { letters: letters.bytes().map(usize::from).collect(), ellipsis: text.find("...") })
    }

    /// With an ellipsis, if any, of `width` axes.
    fn labels(mut self, width: usize) -> Dims {
        if let Some(place) = self.ellipsis {
            self.letters
                .insert_many(place, (FIRST_ELLIPSIS_LABEL..FIRST_ELLIPSIS_LABEL + width).rev());
        }
        self.letters
    }
}

pub(super) fn describe(label: usize) -> String {
    match label {
        ..FIRST_ELLIPSIS_LABEL => format!("label {}", label as u8 as char),
        _ => "an axis of `...`".into(),
    }
}
