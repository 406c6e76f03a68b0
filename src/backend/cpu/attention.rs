//! Attention's three passes. A task owns a block of positions, and holds only that block's scores.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::exponential::exp;
use super::loops::{peak, sum, update, vectorized};
use super::matrix::{Matrix, Window};
use super::{elements, for_each_task, split_outputs};
use crate::backend::Input;
use crate::ir::{Attention, AttentionPass};

const BLOCK: usize = 64;

const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const GRAD: usize = 3;
const STATS: usize = 4;

pub(super) fn run(attention: Attention, inputs: &[Input], outputs: &mut [&mut [u8]]) {
    let owns_keys = attention.pass == AttentionPass::ToKeys;
    let shape = &inputs[if owns_keys { KEYS } else { QUERIES }].layout.shape;
    let (heads, positions) = (shape[1], shape[2]);
    let mut examples = Vec::from_iter(split_outputs(outputs, shape[0], 1));
    let tasks = examples.iter_mut().flat_map(|example| split_outputs(example, positions, BLOCK));
    let blocks = positions.div_ceil(BLOCK);
    for_each_task(tasks, |task, mut outputs| {
        let (batch, first) = (task / blocks, task % blocks * BLOCK);
        let own = first..positions.min(first + BLOCK);
        outputs.iter_mut().for_each(|output| output.fill(0));
        for head in 0..heads {
            let mut results = outputs.iter_mut().map(|output| {
                let output: &mut [f32] = cast_slice_mut(output);
                let pitch = output.len() / own.len();
                (&mut output[head * pitch / heads..], pitch)
            });
            let mut next = || results.next().expect("the pass's outputs");
            let example = Example { attention, inputs, batch };
            match attention.pass {
                AttentionPass::Forward => example.forward(head, own.clone(), next(), next()),
                AttentionPass::ToQueries => example.to_queries(head, own.clone(), next()),
                AttentionPass::ToKeys => example.to_keys(head, own.clone(), next(), next()),
            }
        }
    });
}

/// One head's rows of an output, and how far apart they lie.
type Rows<'a> = (&'a mut [f32], usize);

#[derive(Clone, Copy)]
struct Example<'a> {
    attention: Attention,
    inputs: &'a [Input<'a>],
    batch: usize,
}

impl<'a> Example<'a> {
    fn forward(self, head: usize, queries: Range<usize>, output: Rows, (stats, pitch): Rows) {
        let (keys, scale) = (self.seen_by(&queries), self.attention.scale.to_f32());
        let mut weights = self.scores(head, &queries, &keys);
        for (row, stats) in weights.chunks_mut(keys.len()).zip(stats.chunks_mut(pitch)) {
            let peak = peak(row).max(f32::MIN);
            update(
                row,
                #[inline(always)]
                move |x| exp((x - peak) * scale),
            );
            let total = sum(row) as f32;
            let share = share_of(total);
            update(row, move |x| x * share);
            stats[..2].copy_from_slice(&[peak, total]);
        }
        add(Matrix::dense(&weights, keys.len()), self.rows(VALUES, head, &keys), output);
    }

    fn to_queries(self, head: usize, queries: Range<usize>, of_queries: Rows) {
        let keys = self.seen_by(&queries);
        let [_, slopes] = self.weights_and_slopes(head, &queries, &keys);
        add(Matrix::dense(&slopes, keys.len()), self.rows(KEYS, head, &keys), of_queries);
    }

    fn to_keys(self, key_head: usize, keys: Range<usize>, of_keys: Rows, of_values: Rows) {
        let queries = keys.start.saturating_sub(self.attention.reach)..self.size(QUERIES, 2);
        let heads = key_head * self.group()..(key_head + 1) * self.group();
        for head in heads.filter(|_| !queries.is_empty()) {
            let both = self.weights_and_slopes(head, &queries, &keys);
            let [weights, slopes] = both.each_ref().map(|x| Matrix::dense(x, keys.len()).t());
            add(weights, self.rows(GRAD, head, &queries), (of_values.0, of_values.1));
            add(slopes, self.rows(QUERIES, head, &queries), (of_keys.0, of_keys.1));
        }
    }

    /// The softmax of the scores, and the gradient of the products behind it.
    fn weights_and_slopes(
        self,
        head: usize,
        queries: &Range<usize>,
        keys: &Range<usize>,
    ) -> [Vec<f32>; 2] {
        let mut weights = self.scores(head, queries, keys);
        let mut slopes = products(self.rows(GRAD, head, queries), self.rows(VALUES, head, keys));
        let (stats, scale) = (self.rows(STATS, head, queries), self.attention.scale.to_f32());
        let rows = weights.chunks_mut(keys.len()).zip(slopes.chunks_mut(keys.len()));
        for (row, (weights, slopes)) in rows.enumerate() {
            let [peak, total, along] = [0, 1, 2].map(|stat| stats.at(row, stat));
            let share = share_of(total);
            vectorized(
                #[inline(always)]
                move || {
                    for (weight, slope) in weights.iter_mut().zip(slopes) {
                        // Another block size may round a product otherwise, and so above the peak.
                        let gap = if *weight > peak { 0.0 } else { *weight - peak };
                        let own = exp(gap * scale) * share;
                        let both = (own, own * scale * (*slope - along));
                        (*weight, *slope) =
                            if *weight == f32::NEG_INFINITY { (0.0, 0.0) } else { both };
                    }
                },
            );
        }
        [weights, slopes]
    }

    /// The products of queries and keys, with −∞ for those that are not seen.
    fn scores(self, head: usize, queries: &Range<usize>, keys: &Range<usize>) -> Vec<f32> {
        let mut scores = products(self.rows(QUERIES, head, queries), self.rows(KEYS, head, keys));
        for (query, row) in queries.clone().zip(scores.chunks_mut(keys.len())) {
            let seen = (query + self.attention.reach + 1).clamp(keys.start, keys.end) - keys.start;
            row[seen..].fill(f32::NEG_INFINITY);
            let Some(mask) = self.inputs.get(self.attention.pass.mask_input()) else { continue };
            let (flags, strides) =
                (elements::<i32>(mask.buffer()), Attention::strides(mask.layout));
            for (key, score) in keys.clone().zip(&mut row[..seen]) {
                let steps = [self.batch, head, query, key].into_iter().zip(strides);
                let distance = steps.map(|(index, stride)| index as isize * stride).sum();
                if flags[mask.layout.offset.wrapping_add_signed(distance)] == 0 {
                    *score = f32::NEG_INFINITY;
                }
            }
        }
        scores
    }

    fn seen_by(self, queries: &Range<usize>) -> Range<usize> {
        0..self.size(KEYS, 2).min(queries.end + self.attention.reach)
    }

    /// The rows of an input that serve this head of queries.
    fn rows(self, input: usize, head: usize, positions: &Range<usize>) -> Matrix<'a, f32> {
        let head = if matches!(input, KEYS | VALUES) { head / self.group() } else { head };
        let strides = &self.inputs[input].layout.strides;
        let distance = self.batch as isize * strides[0] + head as isize * strides[1];
        Matrix::within(&self.inputs[input], distance).rows(positions.clone())
    }

    fn group(self) -> usize {
        self.size(QUERIES, 1) / self.size(KEYS, 1)
    }

    fn size(self, input: usize, axis: usize) -> usize {
        self.inputs[input].layout.shape[axis]
    }
}

fn share_of(total: f32) -> f32 {
    if total == 0.0 { 0.0 } else { total.recip() }
}

/// `a · bᵀ`
fn products(a: Matrix<f32>, b: Matrix<f32>) -> Vec<f32> {
    let mut products = vec![0.0; a.shape[0] * b.shape[0]];
    a.multiply(b.t(), Window::new(&mut products, [a.shape[0], b.shape[0]], b.shape[0]), false);
    products
}

fn add(a: Matrix<f32>, b: Matrix<f32>, (sums, pitch): Rows) {
    a.multiply(b, Window::new(sums, [a.shape[0], b.shape[1]], pitch), true);
}
