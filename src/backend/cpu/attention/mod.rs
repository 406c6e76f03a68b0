//! Attention's passes. A task owns a block of positions, and holds one tile of scores at a time.

mod scores;

use std::ops::Range;

use bytemuck::cast_slice_mut;

use self::scores::{
    BLOCK, Example, GRAD, KEYS, QUERIES, Tile, VALUES, Values, normalizer_of, overlap,
};
use super::exponential::exp;
use super::loops::{max, sum, update, update_with};
use super::matrix::{Matrix, Window};
use super::{for_each_task, split_outputs};
use crate::backend::attention::AttentionArguments;
use crate::backend::{Input, Operand, Support};
use crate::ir::{Attention, AttentionPass, DType, Output};

/// With larger heads the matmuls outweigh the scores, and the definition spreads them over more cores.
const MAX_HEAD_SIZE: usize = 256;

/// One head's rows of an output, and how far apart they lie.
type Rows<'a> = (&'a mut [f32], usize);

pub(super) fn support(attention: &Attention, inputs: &[Operand]) -> Option<Support> {
    let fits =
        [KEYS, VALUES].iter().all(|&input| inputs[input].layout.inner_size() <= MAX_HEAD_SIZE);
    (fits && attention.has_positive_scale() && inputs[QUERIES].dtype.register() == DType::F32)
        .then_some(Support { row_alignment: Some(1), ..Support::PLAIN })
}

pub(super) fn run(
    attention: &Attention,
    inputs: &[Input],
    first: &Output,
    outputs: &mut [&mut [u8]],
) {
    let arguments = &AttentionArguments::new(attention, inputs);
    let example = Example { attention, inputs, arguments, batch: 0 };
    if attention.pass == AttentionPass::BackwardBias {
        return backward_bias(example, &first.shape, cast_slice_mut(outputs[0]));
    }
    let (positions, heads) = (first.shape[1], first.shape[2]);
    let mut examples = Vec::from_iter(split_outputs(outputs, first.shape[0], 1));
    let tasks = examples.iter_mut().flat_map(|example| split_outputs(example, positions, BLOCK));
    let blocks = positions.div_ceil(BLOCK);
    for_each_task(tasks, |task, mut outputs| {
        let (example, first) = (Example { batch: task / blocks, ..example }, task % blocks * BLOCK);
        let own = first..positions.min(first + BLOCK);
        outputs.iter_mut().for_each(|output| output.fill(0));
        for head in 0..heads {
            let mut results = outputs.iter_mut().map(|output| {
                let output: &mut [f32] = cast_slice_mut(output);
                let pitch = output.len() / own.len();
                (&mut output[head * pitch / heads..], pitch)
            });
            let mut next = || results.next().expect("the pass's outputs");
            match attention.pass {
                AttentionPass::Forward => example.forward(head, own.clone(), next(), next()),
                AttentionPass::BackwardDq => example.backward_dq(head, own.clone(), next()),
                _ => example.backward_dkdv(head, own.clone(), next(), next()),
            }
        }
    });
}

/// A task owns a block of the output's rows, and adds up all the scores' gradients that they stand for.
fn backward_bias(example: Example, shape: &[usize], output: &mut [f32]) {
    let (rows, columns) = (shape[2], shape[3]);
    let tasks =
        output.chunks_mut(rows * columns).flat_map(|matrix| matrix.chunks_mut(BLOCK * columns));
    for_each_task(tasks, |task, sums| {
        let (matrix, block) = (task / rows.div_ceil(BLOCK), task % rows.div_ceil(BLOCK));
        let span = |axis: usize, own: Range<usize>| match example.size(QUERIES, axis) {
            all if shape[axis] == 1 => 0..all,
            all => own.start..own.end.min(all),
        };
        let [batches, heads] = [(0, matrix / shape[1]), (1, matrix % shape[1])]
            .map(|(axis, own)| span(axis, own..own + 1));
        let (queries, mut values) = (span(2, block * BLOCK..(block + 1) * BLOCK), [[0.0; _]; 2]);
        sums.fill(0.0);
        for (batch, head) in batches.flat_map(|batch| heads.clone().map(move |head| (batch, head)))
        {
            let example = Example { batch, ..example };
            let blocks = blocks(queries.clone(), queries.end);
            for (tile, _) in blocks.flat_map(|queries| example.tiles_of_queries(head, queries)) {
                let [_, grads] = example.weights_and_grads(&tile, 1.0, &mut values, None);
                for (row, grads) in grads.chunks(tile.keys.len()).enumerate() {
                    update_with(
                        &mut sums[row % rows * columns..][tile.keys.clone()],
                        grads,
                        |sum, x| sum + x,
                    );
                }
            }
        }
    });
}

impl Example<'_> {
    /// Each tile rescales the sums so far to the greatest score so far.
    fn forward(self, head: usize, queries: Range<usize>, output: Rows, (stats, pitch): Rows) {
        let (unit, size) = (self.unit(), self.size(VALUES, 3));
        let (mut values, mut row_maxes, mut totals) = ([0.0; _], [f32::MIN; BLOCK], [0.0; BLOCK]);
        // The weights then add up to at most 1, so the sums overflow only if the result does.
        let share = (self.size(KEYS, 2).next_power_of_two() as f32).recip();
        for (tile, seen) in self.tiles_of_queries(head, queries.clone()) {
            let weights = self.scores(&tile, &mut values, None);
            for (query, row) in weights.chunks_mut(tile.keys.len()).enumerate() {
                let highest = max(row).max(row_maxes[query]);
                if highest > row_maxes[query] && totals[query] != 0.0 {
                    let shrink = exp((row_maxes[query] - highest) * unit);
                    totals[query] *= f64::from(shrink);
                    update(&mut output.0[query * output.1..][..size], move |x| x * shrink);
                }
                update(
                    row,
                    #[inline(always)]
                    move |x| exp((x - highest) * unit) * share,
                );
                row_maxes[query] = highest;
                totals[query] += sum(row);
            }
            self.drop_out(&tile, weights);
            let weights =
                Matrix::dense(weights, tile.keys.len()).columns(within(&seen, &tile.keys));
            add(weights, self.rows(VALUES, head, &seen), (output.0, output.1));
        }
        for query in 0..queries.len() {
            let normalizer = normalizer_of(totals[query] as f32);
            update(&mut output.0[query * output.1..][..size], move |x| x * normalizer);
            stats[query * pitch..][..2]
                .copy_from_slice(&[row_maxes[query], totals[query] as f32 / share]);
        }
    }

    fn backward_dq(self, head: usize, queries: Range<usize>, of_queries: Rows) {
        let mut values = [[0.0; _]; 3];
        for (tile, seen) in self.tiles_of_queries(head, queries) {
            let [_, grads] = self.weights_and_product_grads(&tile, &mut values);
            let grads = Matrix::dense(grads, tile.keys.len()).columns(within(&seen, &tile.keys));
            add(grads, self.rows(KEYS, head, &seen), (of_queries.0, of_queries.1));
        }
    }

    fn backward_dkdv(self, key_head: usize, keys: Range<usize>, of_keys: Rows, of_values: Rows) {
        let seeing = self.queries_of(keys.start).start..self.queries_of(keys.end - 1).end;
        let mut values = [[0.0; _]; 3];
        for head in key_head * self.group()..(key_head + 1) * self.group() {
            for queries in blocks(seeing.clone(), self.size(QUERIES, 2)) {
                let (seeing, tile) =
                    (overlap(&seeing, &queries), Tile { head, queries, keys: keys.clone() });
                let [weights, grads] = self.weights_and_product_grads(&tile, &mut values);
                self.drop_out(&tile, weights);
                let [weights, grads] = [weights, grads].map(|own| {
                    Matrix::dense(own, keys.len()).rows(within(&seeing, &tile.queries)).t()
                });
                add(weights, self.rows(GRAD, head, &seeing), (of_values.0, of_values.1));
                add(grads, self.rows(QUERIES, head, &seeing), (of_keys.0, of_keys.1));
            }
        }
    }

    fn weights_and_product_grads<'t>(
        self,
        tile: &Tile,
        values: &'t mut [Values; 3],
    ) -> [&'t mut [f32]; 2] {
        let (scale, [values @ .., derivatives]) = (self.attention.scale.to_f32(), values);
        let [weights, grads] = self.weights_and_grads(tile, scale, values, Some(derivatives));
        if self.attention.soft_cap.is_some() {
            update_with(
                grads,
                derivatives,
                |grad, derivative| if grad == 0.0 { 0.0 } else { grad * derivative },
            );
        }
        [weights, grads]
    }

    /// Each tile in which some of `queries` see a key, and the keys that they see there.
    fn tiles_of_queries(
        self,
        head: usize,
        queries: Range<usize>,
    ) -> impl Iterator<Item = (Tile, Range<usize>)> {
        let seen = self.keys_of(queries.start).start..self.keys_of(queries.end - 1).end;
        blocks(seen.clone(), self.size(KEYS, 2)).map(move |keys| {
            let seen = overlap(&seen, &keys);
            (Tile { head, queries: queries.clone(), keys }, seen)
        })
    }
}

/// The blocks of `len` positions that have some of `wanted`.
fn blocks(wanted: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let first = if wanted.is_empty() { wanted.end } else { wanted.start / BLOCK * BLOCK };
    (first..wanted.end).step_by(BLOCK).map(move |start| start..len.min(start + BLOCK))
}

/// Counted from the start of `block`.
fn within(part: &Range<usize>, block: &Range<usize>) -> Range<usize> {
    part.start - block.start..part.end - block.start
}

fn add(a: Matrix<f32>, b: Matrix<f32>, (sums, pitch): Rows) {
    a.multiply(b, Window::new(sums, [a.shape[0], b.shape[1]], pitch), true);
}
