//! Attention's three passes. A task owns a block of positions, and holds one tile of scores at a time.
//!
//! A product's rounding depends on the shapes that it is computed in, and the exponential of a large
//! score magnifies any difference. So every pass computes the same tiles, and finds the same bits.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::exponential::exp;
use super::loops::{max, sum, update, vectorized};
use super::matrix::{Matrix, Window};
use super::{elements, for_each_task, split_outputs};
use crate::backend::{Input, Operand, Support};
use crate::ir::{Attention, AttentionPass, DType};

const BLOCK: usize = 64;
/// With larger heads the matmuls outweigh the scores, and the definition spreads them over more cores.
const MAX_HEAD_SIZE: usize = 256;

type Tile = [f32; BLOCK * BLOCK];

const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const GRAD: usize = 3;
const STATS: usize = 4;

pub(super) fn support(attention: &Attention, inputs: &[Operand]) -> Option<Support> {
    let fits =
        [KEYS, VALUES].iter().all(|&input| inputs[input].layout.inner_size() <= MAX_HEAD_SIZE);
    (fits && attention.has_positive_scale() && inputs[QUERIES].dtype.register() == DType::F32)
        .then_some(Support { row_alignment: Some(1), ..Support::PLAIN })
}

pub(super) fn run(attention: Attention, inputs: &[Input], outputs: &mut [&mut [u8]]) {
    let owns_keys = attention.pass == AttentionPass::BackwardDkDv;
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
                AttentionPass::BackwardDq => example.backward_dq(head, own.clone(), next()),
                AttentionPass::BackwardDkDv => {
                    example.backward_dkdv(head, own.clone(), next(), next())
                }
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
    /// Each tile rescales the sums so far to the greatest product so far.
    fn forward(self, head: usize, queries: Range<usize>, output: Rows, (stats, pitch): Rows) {
        let (scale, size) = (self.attention.scale.to_f32(), self.size(VALUES, 3));
        let (mut tile, mut row_maxes, mut totals) = ([0.0; _], [f32::MIN; BLOCK], [0.0; BLOCK]);
        // The weights then add up to at most 1, so the sums overflow only if the result does.
        let unit = (self.size(KEYS, 2).next_power_of_two() as f32).recip();
        for (keys, seen) in self.key_blocks(&queries) {
            let weights = self.scores(head, &queries, &keys, &mut tile);
            for (query, row) in weights.chunks_mut(keys.len()).enumerate() {
                let highest = max(row).max(row_maxes[query]);
                if highest > row_maxes[query] && keys.start > 0 {
                    let shrink = exp((row_maxes[query] - highest) * scale);
                    totals[query] *= f64::from(shrink);
                    update(&mut output.0[query * output.1..][..size], move |x| x * shrink);
                }
                update(
                    row,
                    #[inline(always)]
                    move |x| exp((x - highest) * scale) * unit,
                );
                row_maxes[query] = highest;
                totals[query] += sum(row);
            }
            let weights = Matrix::dense(weights, keys.len()).columns(0..seen.len());
            add(weights, self.rows(VALUES, head, &seen), (output.0, output.1));
        }
        for query in 0..queries.len() {
            let normalizer = normalizer_of(totals[query] as f32);
            update(&mut output.0[query * output.1..][..size], move |x| x * normalizer);
            stats[query * pitch..][..2]
                .copy_from_slice(&[row_maxes[query], totals[query] as f32 / unit]);
        }
    }

    fn backward_dq(self, head: usize, queries: Range<usize>, of_queries: Rows) {
        let mut tiles = [[0.0; _]; 2];
        for (keys, seen) in self.key_blocks(&queries) {
            let [_, grads] = self.weights_and_grads(head, &queries, &keys, &mut tiles);
            let of_queries = (&mut *of_queries.0, of_queries.1);
            add(grads.columns(0..seen.len()), self.rows(KEYS, head, &seen), of_queries);
        }
    }

    fn backward_dkdv(self, key_head: usize, keys: Range<usize>, of_keys: Rows, of_values: Rows) {
        let (first, end) =
            (keys.start.saturating_sub(self.attention.causal_offset), self.size(QUERIES, 2));
        let (mut tiles, heads) =
            ([[0.0; _]; 2], key_head * self.group()..(key_head + 1) * self.group());
        for head in heads.filter(|_| first < end) {
            for queries in blocks(first, end) {
                let seeing = queries.start.max(first)..queries.end;
                let [weights, grads] = (self.weights_and_grads(head, &queries, &keys, &mut tiles))
                    .map(|tile| tile.rows(seeing.start - queries.start..queries.len()).t());
                add(weights, self.rows(GRAD, head, &seeing), (of_values.0, of_values.1));
                add(grads, self.rows(QUERIES, head, &seeing), (of_keys.0, of_keys.1));
            }
        }
    }

    /// The softmax of the scores, and the gradient of the products behind it.
    fn weights_and_grads<'t>(
        self,
        head: usize,
        queries: &Range<usize>,
        keys: &Range<usize>,
        [first, second]: &'t mut [Tile; 2],
    ) -> [Matrix<'t, f32>; 2] {
        let weights = self.scores(head, queries, keys, first);
        let grads = products(self.rows(GRAD, head, queries), self.rows(VALUES, head, keys), second);
        let (stats, scale) = (self.rows(STATS, head, queries), self.attention.scale.to_f32());
        let rows = weights.chunks_mut(keys.len()).zip(grads.chunks_mut(keys.len()));
        for (row, (weights, grads)) in rows.enumerate() {
            let [row_max, total, along] = [0, 1, 2].map(|stat| stats.at(row, stat));
            let normalizer = normalizer_of(total);
            vectorized(
                #[inline(always)]
                move || {
                    for (weight, grad) in weights.iter_mut().zip(grads) {
                        let own = exp((*weight - row_max) * scale) * normalizer;
                        let both = (own, own * scale * (*grad - along));
                        (*weight, *grad) =
                            if *weight == f32::NEG_INFINITY { (0.0, 0.0) } else { both };
                    }
                },
            );
        }
        [weights, grads].map(|tile| Matrix::dense(tile, keys.len()))
    }

    /// The products of a block of queries and a block of keys, with −∞ for those that are not seen.
    fn scores<'t>(
        self,
        head: usize,
        queries: &Range<usize>,
        keys: &Range<usize>,
        tile: &'t mut Tile,
    ) -> &'t mut [f32] {
        let scores = products(self.rows(QUERIES, head, queries), self.rows(KEYS, head, keys), tile);
        for (query, row) in queries.clone().zip(scores.chunks_mut(keys.len())) {
            let seen =
                (query + self.attention.causal_offset + 1).clamp(keys.start, keys.end) - keys.start;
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

    /// Each block of keys that some of `queries` see, and the part of it that they see.
    fn key_blocks(
        self,
        queries: &Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let end = queries.end + self.attention.causal_offset;
        let seen = blocks(0, self.size(KEYS, 2)).take_while(move |keys| keys.start < end);
        seen.map(move |keys| (keys.clone(), keys.start..keys.end.min(end)))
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

fn normalizer_of(total: f32) -> f32 {
    if total == 0.0 { 0.0 } else { total.recip() }
}

/// The blocks of `len` positions, from the one that has `first`.
fn blocks(first: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
    (first / BLOCK * BLOCK..len).step_by(BLOCK).map(move |start| start..len.min(start + BLOCK))
}

/// `a · bᵀ`
fn products<'t>(a: Matrix<f32>, b: Matrix<f32>, tile: &'t mut Tile) -> &'t mut [f32] {
    let products = &mut tile[..a.shape[0] * b.shape[0]];
    a.multiply(b.t(), Window::new(products, [a.shape[0], b.shape[0]], b.shape[0]), false);
    products
}

fn add(a: Matrix<f32>, b: Matrix<f32>, (sums, pitch): Rows) {
    a.multiply(b, Window::new(sums, [a.shape[0], b.shape[1]], pitch), true);
}
