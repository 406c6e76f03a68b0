//! One example's scores, a tile at a time.
//!
//! A product's rounding depends on the shapes that it is computed in, and the exponential of a large
//! score magnifies any difference. So every pass computes the same tiles, and finds the same bits.

use std::ops::Range;

use crate::backend::Input;
use crate::backend::attention::AttentionArguments;
use crate::backend::cpu::elements;
use crate::backend::cpu::exponential::{exp, tanh};
use crate::backend::cpu::loops::{update, update_with, vectorized};
use crate::backend::cpu::matrix::{Matrix, Window};
use crate::backend::cpu::random::dropout_factors;
use crate::ir::Attention;

pub const BLOCK: usize = 64;

pub const QUERIES: usize = 0;
pub const KEYS: usize = 1;
pub const VALUES: usize = 2;
pub const GRAD: usize = 3;
const STATS: usize = 4;

pub type Values = [f32; BLOCK * BLOCK];

/// Whole blocks of queries and of keys, of one head.
pub struct Tile {
    pub head: usize,
    pub queries: Range<usize>,
    pub keys: Range<usize>,
}

#[derive(Clone, Copy)]
pub struct Example<'a> {
    pub attention: &'a Attention,
    pub inputs: &'a [Input<'a>],
    pub arguments: &'a AttentionArguments<'a>,
    pub batch: usize,
}

impl<'a> Example<'a> {
    /// What turns a difference of [`Self::scores`] into one of logarithms.
    pub fn unit(self) -> f32 {
        if self.attention.adjusts_scores() { 1.0 } else { self.attention.scale.to_f32() }
    }

    /// With −∞ for those that are not seen. Under a soft cap, `derivatives` get its own.
    pub fn scores<'t>(
        self,
        tile: &Tile,
        out: &'t mut Values,
        derivatives: Option<&mut Values>,
    ) -> &'t mut [f32] {
        let Tile { head, queries, keys } = tile;
        let scores =
            products(self.rows(QUERIES, *head, queries), self.rows(KEYS, *head, keys), out);
        let scale = self.attention.scale.to_f32();
        if let Some(cap) = self.attention.soft_cap.map(|cap| cap.to_f32()) {
            update(
                scores,
                #[inline(always)]
                move |x| tanh(x * scale / cap),
            );
            derivatives.into_iter().for_each(|out| update_with(out, scores, |_, x| 1.0 - x * x));
            update(scores, move |x| x * cap);
        } else if self.attention.adjusts_scores() {
            update(scores, move |x| x * scale);
        }
        for (query, row) in queries.clone().zip(scores.chunks_mut(keys.len())) {
            if let Some(bias) = self.arguments.extras.bias {
                let added = keys.clone().map(|key| self.element::<f32>(bias, [*head, query, key]));
                row.iter_mut().zip(added).for_each(|(score, added)| *score += added);
            }
            let Range { start, end } = overlap(&self.keys_of(query), keys);
            row[..start - keys.start].fill(f32::NEG_INFINITY);
            row[end - keys.start..].fill(f32::NEG_INFINITY);
            let Some(mask) = self.arguments.extras.mask else { continue };
            for key in start..end {
                let [own, other] =
                    if self.attention.pass.owns_keys() { [key, query] } else { [query, key] };
                let word = self.element::<i32>(mask, [*head, own, other / Attention::MASK_BITS]);
                if word >> (other % Attention::MASK_BITS) & 1 == 0 {
                    row[key - keys.start] = f32::NEG_INFINITY;
                }
            }
        }
        scores
    }

    /// Applies any dropout to a tile of weights, or of their gradients.
    pub fn drop_out(self, tile: &Tile, values: &mut [f32]) {
        let Some(dropout) = self.arguments.dropout else { return };
        let first_row = (self.batch * self.size(QUERIES, 1) + tile.head) * self.size(QUERIES, 2);
        for (query, row) in tile.queries.clone().zip(values.chunks_mut(tile.keys.len())) {
            let first =
                (first_row + query) as u64 * self.size(KEYS, 2) as u64 + tile.keys.start as u64;
            row.iter_mut()
                .zip(dropout_factors(dropout, first))
                .for_each(|(x, factor)| *x *= factor);
        }
    }

    /// The weights, before any dropout, and the gradient of the scores times `factor`.
    pub fn weights_and_grads<'t>(
        self,
        tile: &Tile,
        factor: f32,
        [first, second]: &'t mut [Values; 2],
        derivatives: Option<&mut Values>,
    ) -> [&'t mut [f32]; 2] {
        let Tile { head, queries, keys } = tile;
        let weights = self.scores(tile, first, derivatives);
        let grads =
            products(self.rows(GRAD, *head, queries), self.rows(VALUES, *head, keys), second);
        self.drop_out(tile, grads);
        let (stats, unit) = (self.rows(STATS, *head, queries), self.unit());
        let rows = weights.chunks_mut(keys.len()).zip(grads.chunks_mut(keys.len()));
        for (row, (weights, grads)) in rows.enumerate() {
            let [row_max, total, along] = [0, 1, 2].map(|stat| stats.at(row, stat));
            let normalizer = normalizer_of(total);
            vectorized(
                #[inline(always)]
                move || {
                    for (weight, grad) in weights.iter_mut().zip(grads) {
                        let own = exp((*weight - row_max) * unit) * normalizer;
                        let both = (own, own * factor * (*grad - along));
                        (*weight, *grad) =
                            if *weight == f32::NEG_INFINITY { (0.0, 0.0) } else { both };
                    }
                },
            );
        }
        [weights, grads]
    }

    /// The keys within a query's window and document.
    pub fn keys_of(self, query: usize) -> Range<usize> {
        let AttentionArguments { band, first_query, .. } = self.arguments;
        let [start, end] = [band.start, band.end].map(|offset| query.saturating_add_signed(offset));
        overlap(&(start..end), &self.document_of(first_query + query))
    }

    /// The queries that have a key among their [`Self::keys_of`].
    pub fn queries_of(self, key: usize) -> Range<usize> {
        let AttentionArguments { band, first_query, extras, .. } = self.arguments;
        let [start, end] =
            [band.end, band.start].map(|offset| key.saturating_add_signed(1 - offset));
        let queries = overlap(&(start..end), &(0..self.size(QUERIES, 2)));
        let Range { start, end } = self.document_of(key);
        match extras.documents {
            Some(_) => overlap(
                &(start.saturating_sub(*first_query)..end.saturating_sub(*first_query)),
                &queries,
            ),
            None => queries,
        }
    }

    fn document_of(self, position: usize) -> Range<usize> {
        self.arguments.extras.documents.map_or(0..self.size(KEYS, 2), |documents| {
            let [start, end] =
                [0, 1].map(|side| self.element::<i32>(documents, [0, position, side]));
            start as usize..end as usize
        })
    }

    fn element<T: bytemuck::Pod>(self, input: &Input, [head, row, column]: [usize; 3]) -> T {
        let steps =
            [self.batch, head, row, column].into_iter().zip(Attention::strides(input.layout));
        let distance = steps.map(|(index, stride)| index as isize * stride).sum();
        elements(input.buffer())[input.layout.offset.wrapping_add_signed(distance)]
    }

    /// The rows of an input that serve this head of queries.
    pub fn rows(self, input: usize, head: usize, positions: &Range<usize>) -> Matrix<'a, f32> {
        let head = if matches!(input, KEYS | VALUES) { head / self.group() } else { head };
        let strides = &self.inputs[input].layout.strides;
        let distance = self.batch as isize * strides[0] + head as isize * strides[1];
        Matrix::within(&self.inputs[input], distance).rows(positions.clone())
    }

    pub fn group(self) -> usize {
        self.size(QUERIES, 1) / self.size(KEYS, 1)
    }

    pub fn size(self, input: usize, axis: usize) -> usize {
        self.inputs[input].layout.shape[axis]
    }
}

/// The part of `range` in `bounds`. It lies within them even if it is empty.
pub fn overlap(range: &Range<usize>, bounds: &Range<usize>) -> Range<usize> {
    let start = range.start.clamp(bounds.start, bounds.end);
    start..range.end.clamp(start, bounds.end)
}

pub fn normalizer_of(total: f32) -> f32 {
    if total == 0.0 { 0.0 } else { total.recip() }
}

/// `a · bᵀ`
fn products<'t>(a: Matrix<f32>, b: Matrix<f32>, out: &'t mut Values) -> &'t mut [f32] {
    let products = &mut out[..a.shape[0] * b.shape[0]];
    a.multiply(b.t(), Window::new(products, [a.shape[0], b.shape[0]], b.shape[0]), false);
    products
}
