//! The rows of the less common ops that move, pick and drop values.

use tapegrad::nn;
use tapegrad::prelude::*;

use super::Trait::*;
use super::rows::{N, moments, rng};
use super::samples::{Input, given, indices, mask, real};
use super::{Row, joined, row, rows_of};

const ANY: [Input; 1] = [given(&[1.0], &[1])];
const CUBE: [Input; 1] = [real(&[2, 3, 5])];

/// The moments of each channel's mean, which are those of single values only if whole channels are dropped.
#[track_caller]
fn by_channel(dropped: Tensor) -> Tensor {
    moments(dropped.flatten(2, -1).mean(2))
}

#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    row("roll: along several axes", CUBE, "a.roll((1, -2), (0, 2))", |[a]| a.roll((1, -2), (0, 2)))
        .refuses("shifts [1] do not fit axes [0, 2]", |[a]| a.roll(1, [0, 2])),
    row("tensor_split", CUBE, "joined(a.tensor_split(3, -1))", |[a]| joined(a.tensor_split(3, -1)))
        .refuses("into 0 parts", |[a]| joined(a.tensor_split(0, 0))),
    row("meshgrid", [real(&[2]), real(&[3]), real(&[5])], "joined(torch.meshgrid(a, b, c, indexing='ij'))", |[a, b, c]| joined(Tensor::meshgrid([a, b, c]).into()))
        .refuses("needs vectors, not shape [1, 2]", |[a, b, _]| joined(Tensor::meshgrid([&a.unsqueeze(0), b]).into())),
    row("block_diag", [real(&[2, 3]), real(&[5]), real(&[3, 2])], "torch.block_diag(a, b, c)", |[a, b, c]| Tensor::block_diag(&[a, b, c]))
        .refuses("needs matrices, not shape [1, 2, 3]", |[a, ..]| Tensor::block_diag(&[a.unsqueeze(0)])),
    row("pixel_shuffle", [real(&[2, 8, 3, 5])], "F.pixel_shuffle(a, 2)", |[a]| a.pixel_shuffle(2))
        .refuses("is not [.., channels · 3², height, width]", |[a]| a.pixel_shuffle(3)),
    row("pixel_unshuffle", [real(&[2, 3, 4, 6])], "F.pixel_unshuffle(a, 2)", |[a]| a.pixel_unshuffle(2)).is(Unlike("empty"))
        .refuses("is not [.., channels, height · 3, width · 3]", |[a]| a.pixel_unshuffle(3)),
    row("pad_sequence", [real(&[2, 3]), real(&[5, 3]), real(&[4, 3])], "torch.nn.utils.rnn.pad_sequence([a, b, c], False, 1)", |[a, b, c]| nn::pad_sequence(&[a, b, c], false, 1))
        .refuses("differ after their first axis", |[a, b, _]| nn::pad_sequence(&[a, &b.t()], true, 0)),

    row("take_along_dim", [real(&[1, 3, 5]), indices(5, &[2, 1, 7])], "a.take_along_dim(b, 2)", |[a, b]| a.take_along_dim(b, 2))
        .refuses("does not broadcast with shape [1, 3, 5] outside axis 0", |[a, b]| a.take_along_dim(b, 0))
        .faults("index 5 is out of range for size 5", |[a, b]| a.take_along_dim(&b.full_like(5), 2)),
    row("unravel_index", [indices(30, &[2, 7])], "joined(torch.unravel_index(a, (2, 3, 5)))", |[a]| joined(a.unravel_index((2, 3, 5))))
        .faults("index 30 is out of range for size 30", |[a]| joined(a.full_like(30).unravel_index([2, 3, 5]))),
    row("index_copy", [real(&[3, 5]), real(&[3, 2])], "a.index_copy(1, torch.tensor([4, 1]), b)", |[a, b]| a.index_copy(1, &Tensor::from_indices(&[4, 1], a.device()), b))
        .refuses("source [3, 2] does not fit 1 positions", |[a, b]| a.index_copy(1, &Tensor::from_indices(&[4], a.device()), b)),
    row("index_fill", [real(&[3, 5]), indices(5, &[4])], "a.index_fill(-1, b, 1)", |[a, b]| a.index_fill(-1, b, 1))
        .faults("index -6 is out of range for size 5", |[a, b]| a.index_fill(1, &b.full_like(-6), 0)),
    row("masked_scatter", [real(&[3, 5]), mask(&[3, 5]), real(&[5, 3])], "a.masked_scatter(b, c)", |[a, b, c]| a.masked_scatter(b, c))
        .faults("the source has fewer values than the mask selects", |[a, b, c]| a.masked_scatter(b, &c.narrow(0, 0, 1))),
    row("masked_scatter: of whole rows", [real(&[2, 4, 3]), mask(&[2, 4, 1]), real(&[25])], "a.masked_scatter(b, c)", |[a, b, c]| a.masked_scatter(&b.expand(a.shape()), c)).is(Fixed),

    row("dropout1d", ANY, "by_channel(F.dropout1d(a.detach().expand(N // 4, 4, 3), 0.3))", |[a]| by_channel(a.expand([N / 4, 4, 3]).dropout1d(0.3, &rng(a)))).within(0.04)
        .refuses("needs channels and 1 spatial axes", |[a]| a.dropout1d(0.3, &rng(a))),
    row("dropout2d", ANY, "by_channel(F.dropout2d(a.detach().expand(N // 4, 4, 2, 2), 0.3))", |[a]| by_channel(a.expand([N / 4, 4, 2, 2]).dropout2d(0.3, &rng(a)))).within(0.04)
        .refuses("the rate must be from 0 to 1, but is 2", |[a]| a.dropout2d(2.0, &rng(a))),
    row("dropout3d", ANY, "by_channel(F.dropout3d(a.detach().expand(N // 4, 4, 2, 1, 2), 0.3))", |[a]| by_channel(a.expand([N / 4, 4, 2, 1, 2]).dropout3d(0.3, &rng(a)))).within(0.04),
    row("gumbel_softmax", [given(&[1.0, 0.0, -1.0], &[3])], "F.gumbel_softmax(a.detach().expand(N, 3), 0.5).square().mean(0)",
        |[a]| a.detach().expand([N, 3]).gumbel_softmax(0.5, false, -1, &rng(a)).square().mean(0)).within(0.02)
        .refuses("tau must be positive", |[a]| a.gumbel_softmax(0.0, false, 0, &rng(a))),
    row("gumbel_softmax: hard", [given(&[1.0, 0.0, -1.0], &[3])], "a.detach().softmax(0)", |[a]| a.detach().expand([N, 3]).gumbel_softmax(0.5, true, -1, &rng(a)).square().mean(0)).within(0.02),
]}
