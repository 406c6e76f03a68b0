//! `einsum` against a naive loop.
//!
//! An input is an equation, and optionally `|` and each operand's sizes as digits: `ij,j|23,3`.

use std::collections::BTreeMap;

use tapegrad::prelude::*;

use crate::support::{Panic, caught, doubles};

/// Larger cases are left out, for the naive loop's sake.
const MAX_TERMS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Letter(char),
    /// An axis of `...`, counted from its end.
    Dot(usize),
}

pub fn seeds() -> Vec<Vec<u8>> {
    let plain = ["ij,jk->ik", "ii", "iji->j", "bA, Ab", "...ij,...jk->...ik", "a...b->", ",i,->i"];
    let sized = ["ab,bc,cd,de->ea|23,32,24,42", "i...,...->...i|231,14", "ij,ij->j|01,13", "|"];
    plain.into_iter().chain(sized).map(Vec::from).collect()
}

pub fn check(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let (equation, shapes) = match input.split_once('|') {
        Some((equation, sizes)) => (equation, sizes.split(',').map(digits).collect()),
        None => (&*input, fitting_shapes(&input)),
    };
    let problem = Problem::new(equation, &shapes);
    let label_sizes = problem.iter().map(|problem| Vec::from_iter(problem.sizes.values().copied()));
    if !shapes.iter().cloned().chain(label_sizes).all(|sizes| is_small(&sizes)) {
        return false;
    }
    // Small integers, so that every order of sums and products is exact.
    let values = Vec::from_iter(shapes.iter().enumerate().map(|(operand, shape)| {
        let choices: &[f64] =
            if operand < 12 { &[2., -1., 3., 1., -3., 5., -2.] } else { &[1., -1., 1.] };
        let cycle = choices.iter().copied().cycle().skip(operand);
        Vec::from_iter(cycle.take(shape.iter().product()))
    }));
    let tensor =
        |(values, shape): (&Vec<f64>, _)| Tensor::from_slice(values, shape, &Device::cpu());
    let operands = Vec::from_iter(values.iter().zip(&shapes).map(tensor));

    match (caught(|| Tensor::einsum(equation, &operands)), problem) {
        (Ok(actual), Some(problem)) => {
            assert_eq!((actual.shape().into(), doubles(&actual)), problem.solve(&shapes, &values));
            true
        }
        (Ok(_), None) => panic!("{equation:?} is wrong for {shapes:?}, but is accepted"),
        (Err(Panic { message, place, kind }), problem) => {
            let is_clear = message.starts_with("einsum: cannot apply") && place.contains(file!());
            assert!(is_clear && kind.is_some() && problem.is_none(), "{place} {message}");
            false
        }
    }
}

fn digits(text: &str) -> Vec<usize> {
    text.chars().filter_map(|c| Some(c.to_digit(10)? as usize)).collect()
}

fn is_small(sizes: &[usize]) -> bool {
    sizes.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1))) <= MAX_TERMS
}

fn fitting_shapes(equation: &str) -> Vec<Vec<usize>> {
    let shape = |(operand, term): (usize, &str)| {
        let term = term.replace("...", ["ba", "a", ""][operand % 3]);
        term.bytes().filter(u8::is_ascii_alphabetic).map(|c| 1 + usize::from(c) % 3).collect()
    };
    equation.split("->").next().unwrap().split(',').enumerate().map(shape).collect()
}

struct Problem {
    operands: Vec<Vec<Label>>,
    result: Vec<Label>,
    sizes: BTreeMap<Label, usize>,
}

impl Problem {
    /// `None` if the equation is wrong, or wrong for the shapes.
    fn new(equation: &str, shapes: &[Vec<usize>]) -> Option<Self> {
        let equation = String::from_iter(equation.split_whitespace());
        let sides = Vec::from_iter(equation.splitn(2, "->"));
        if sides[0].split(',').count() != shapes.len() {
            return None;
        }
        let (mut operands, mut sizes) = (Vec::new(), BTreeMap::new());
        for (term, shape) in sides[0].split(',').zip(shapes) {
            let own = labels(term, shape.len().checked_sub(labels(term, 0)?.len())?)?;
            let axes = || own.iter().zip(shape);
            if own.len() != shape.len() || axes().any(|a| axes().any(|b| a.0 == b.0 && a != b)) {
                return None;
            }
            for (&label, &size) in axes() {
                match sizes.entry(label).or_insert(size) {
                    known @ 1 => *known = size,
                    known if size == 1 || size == *known => {}
                    _ => return None,
                }
            }
            operands.push(own);
        }
        let is_once = |&c: &char| c.is_ascii_alphabetic() && sides[0].matches(c).count() == 1;
        let implied = format!("...{}", String::from_iter(('A'..='z').filter(is_once)));
        let dots = sizes.keys().filter(|label| matches!(label, Label::Dot(_))).count();
        let result = labels(sides.get(1).unwrap_or(&&*implied), dots)?;
        let is_sound = |own| result.iter().filter(|&label| label == own).count() == 1;
        let is_valid = result.iter().all(|label| is_sound(label) && sizes.contains_key(label));
        is_valid.then_some(Self { operands, result, sizes })
    }

    fn solve(&self, shapes: &[Vec<usize>], values: &[Vec<f64>]) -> (Vec<usize>, Vec<f64>) {
        let shape = Vec::from_iter(self.result.iter().map(|label| self.sizes[label]));
        let mut sums = vec![0.0; shape.iter().product()];
        for mut term in 0..self.sizes.values().product::<usize>() {
            let mut at = BTreeMap::new();
            for (label, size) in &self.sizes {
                at.insert(label, term % size);
                term /= size;
            }
            // The remainder makes a size of one broadcast.
            let offset = |labels: &[Label], shape: &[usize]| {
                labels.iter().zip(shape).fold(0, |sum, (label, size)| sum * size + at[label] % size)
            };
            let factor = |i: usize| values[i][offset(&self.operands[i], &shapes[i])];
            sums[offset(&self.result, &shape)] += (0..values.len()).map(factor).product::<f64>();
        }
        (shape, sums)
    }
}

/// The labels of a term whose `...`, if it has one, stands for `dots` axes.
fn labels(term: &str, dots: usize) -> Option<Vec<Label>> {
    let letters = |text: &str| -> Option<Vec<_>> {
        text.chars().map(|c| c.is_ascii_alphabetic().then_some(Label::Letter(c))).collect()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    Some([letters(before)?, (0..dots).rev().map(Label::Dot).collect(), letters(after)?].concat())
}
