//! The rows of ranks, counts, scans and distinct values.

use tapegrad::prelude::*;
use tapegrad::{Unique, associative_scan};

use super::Trait::*;
use super::samples::{Input, between, given, indices, real};
use super::{Row, joined, row, rows_of};

const NAN: f32 = f32::NAN;
const MATRIX: [Input; 1] = [real(&[3, 6])];
const CUBE: [Input; 1] = [real(&[2, 3, 5])];
const TIES: [Input; 1] = [given(&[0.0, 2.0, 2.0, 1.0, 1.0, 1.0, 0.0, 1.0], &[2, 4])];
const GAPS: [Input; 1] =
    [given(&[3.0, NAN, 1.0, 2.5, NAN, NAN, NAN, NAN, 0.5, -1.0, 4.0, 2.0], &[3, 4])];
/// Long enough for the GPU to select, rather than sort.
const LONG: [Input; 1] = [real(&[2, 300])];

/// The values, and the positions as their dtype.
#[track_caller]
fn both((values, positions): (Tensor, Tensor)) -> Tensor {
    let positions = positions.to_dtype(values.dtype());
    Tensor::stack(&[values, positions], 0)
}

#[track_caller]
pub fn all_of(found: Unique) -> Tensor {
    joined(vec![found.values, found.inverse, found.counts])
}

#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    row("median", CUBE, "a.median(1).values", |[a]| a.median(1))
        .refuses("axes [1] of shape [2, 0, 5] hold no values", |[a]| a.narrow(1, 0, 0).median(1)),
    row("median: of an even number", CUBE, "a.movedim(1, 0).flatten(1).median(1).values", |[a]| a.median([0, 2])).is(Fixed),
    row("median: of long rows", LONG, "a.median(1).values", |[a]| a.median(1)),
    row("median_keepdim", MATRIX, "a.median(-1, keepdim=True).values", |[a]| a.median_keepdim(-1)),
    row("nanmedian", MATRIX, "a.nanmedian(-1).values", |[a]| a.nanmedian(-1)),
    row("nanmedian: with gaps", GAPS, "a.detach().nanmedian(-1).values", |[a]| a.detach().nanmedian(-1)).is(Fixed),
    row("kthvalue", CUBE, "both(a.kthvalue(1, 1))", |[a]| both(a.kthvalue(1, 1))).is(Unlike("bool")).is(Unlike("u8"))
        .refuses("k is 4, but must be from 1 to the size of axis 1", |[a]| a.kthvalue(4, 1).0)
        .refuses("k is 0", |[a]| a.kthvalue(0, 1).0),
    row("kthvalue: of long rows with ties", [indices(4, &[2, 300])], "torch.stack([x[:, 199] for x in a.sort(stable=True)])", |[a]| both(a.to_dtype(DType::I32).kthvalue(200, 1)).long()).is(Fixed),
    row("quantile", CUBE, "a.quantile(0.3, -1)", |[a]| a.quantile(0.3, -1))
        .refuses("q must be from 0 to 1, but is 1.5", |[a]| a.quantile(1.5, 0))
        .faults("a q is not between 0 and 1", |[a]| a.quantile(a.full_like(2), 0)),
    row("quantile: at several shares", [real(&[3, 6]), given(&[0.1, 0.55, 0.93], &[3])], "a.quantile(b, 1)", |[a, b]| a.quantile(b, 1)).is(Fixed),
    row("quantile: at both ends", LONG, "torch.stack([a.quantile(q) for q in (0, 1)])", |[a]| Tensor::stack(&[a.quantile(0, ..), a.quantile(1, ..)], 0)).is(Fixed),
    row("quantile_keepdim", MATRIX, "a.quantile(0.75, 0, keepdim=True)", |[a]| a.quantile_keepdim(0.75, 0)).is(Unlike("inf")),
    row("nanquantile", MATRIX, "a.nanquantile(0.3, -1)", |[a]| a.nanquantile(0.3, -1)),
    row("nanquantile: with gaps", GAPS, "a.detach().nanquantile(0.4, -1)", |[a]| a.detach().nanquantile(0.4, -1)).is(Fixed),

    row("cummax", CUBE, "both(a.cummax(1))", |[a]| both(a.cummax(1))),
    row("cummax: with ties", TIES, "both(a.cummax(1))", |[a]| both(a.cummax(1))).is(Kinked),
    row("cummin", [real(&[2, 40])], "both(a.cummin(-1))", |[a]| both(a.cummin(-1))),
    row("logcumsumexp", CUBE, "a.logcumsumexp(1)", |[a]| a.logcumsumexp(1)),
    row("logcumsumexp: of a wide range", [between(-150.0, 150.0, &[2, 45])], "a.logcumsumexp(-1)", |[a]| a.logcumsumexp(-1)).within(2e-5),
    row("diff", CUBE, "a.diff(2, -1)", |[a]| a.diff(2, -1)),
    row("associative_scan", [between(-1.0, 1.0, &[2, 11]), real(&[2, 11])], "recurrence(a, b)",
        |[a, b]| associative_scan(|(a1, b1), (a2, b2)| (a1 * a2, a2 * b1 + b2), &(a.clone(), b.clone()), 1).1).is(Fixed)
        .refuses("differ along axis 1", |[a, b]| associative_scan(|x, _| x.clone(), &[a.clone(), b.t()], 1)[0].clone())
        .refuses("the function must return what it takes", |[a, _]| associative_scan(|x, y| (x + y).sum(0), a, 1)),
    row("associative_scan: of matrices", [between(-1.0, 1.0, &[6, 2, 2])], "torch.stack(list(accumulate(a, torch.matmul)))", |[a]| associative_scan(|x, y| x.matmul(y), a, 0)).is(Fixed),
    row("associative_scan: a sum", CUBE, "a.cumsum(-1).to(a.dtype)", |[a]| associative_scan(|x, y| x + y, a, -1)).is(Unlike("scalar")),

    row("cov", MATRIX, "a.cov(correction=0)", |[a]| a.cov(0))
        .refuses("needs a row for each variable", |[a]| a.unsqueeze(0).cov(1)),
    row("corrcoef", MATRIX, "a.corrcoef().tril(-1)", |[a]| a.corrcoef().tril(-1)),
    row("cosine_similarity", [real(&[2, 1, 5]), real(&[3, 5])], "F.cosine_similarity(a, b, -1)", |[a, b]| a.cosine_similarity(b, -1, 1e-8))
        .refuses("do not broadcast", |[a, b]| a.cosine_similarity(&b.t(), -1, 1e-8)),

    row("bincount", [indices(5, &[23])], "a.bincount(minlength=5)", |[a]| a.bincount(5)).is(Unlike("scalar"))
        .faults("index 5 is out of range for size 5", |[a]| a.full_like(5).bincount(5)),
    row("bincount: of many values", [indices(3000, &[700])], "a.bincount(minlength=3000)", |[a]| a.bincount(3000)).is(Fixed),
    row("histc", CUBE, "a.detach().histc(5, -1.5, 1.25)", |[a]| a.histc(5, -1.5, 1.25)).is(Widens)
        .refuses("cannot cut the range from 1 to 0 into 5 bins", |[a]| a.histc(5, 1.0, 0.0))
        .faults("the values have no finite range", |[a]| (a / 0).histc(5, 0.0, 0.0)),
    row("histc: of whole numbers, over their own range", [indices(11, &[200])], "a.double().histc(10)", |[a]| a.float().histc(10, 0.0, 0.0)).is(Fixed)
        .refuses("bincount and histogram count integers exactly", |[a]| a.histc(10, 0.0, 0.0)),
    row("histc: of one large value", [given(&[3e7; 2], &[2])], "a.detach().histc(5)", |[a]| a.histc(5, 0.0, 0.0)).is(Fixed),
    row("histogram", CUBE, "a.detach().histogram(torch.tensor([-1.5, 0., 0.25, 1.]).double()).hist",
        |[a]| a.histogram(&Tensor::from_slice(&[-1.5f32, 0.0, 0.25, 1.0], [4], a.device()), None)).is(Widens)
        .refuses("needs a vector of two or more edges", |[a]| a.histogram(a, None))
        .faults("the edges do not ascend", |[a]| a.histogram(&Tensor::linspace(1.0, 0.0, 3, a.device()), None)),
    row("histogram: with weights", [indices(6, &[20]), real(&[20])], "(F.one_hot(a, 6) * b[:, None]).sum(0) @ torch.tensor([[0., 0], [1, 0], [0, 1], [0, 1], [0, 1], [0, 0]]).double()",
        |[a, b]| a.histogram(&Tensor::from_indices(&[1, 2, 4], a.device()), Some(b))).is(Fixed),
    row("isin", [indices(9, &[3, 5]), indices(9, &[2, 3])], "torch.isin(a, b)", |[a, b]| a.isin(b)),

    row("unique", [indices(7, &[3, 5])], "joined(a.unique(True, True, True))", |[a]| all_of(a.unique().unwrap())).is(Ragged),
    row("unique: of floats", MATRIX, "joined(a.detach().unique(True, True, True))", |[a]| all_of(a.detach().unique().unwrap())).is(Ragged),
    row("unique_consecutive", [indices(2, &[3, 5])], "joined(a.unique_consecutive(True, True))", |[a]| all_of(a.unique_consecutive().unwrap())).is(Ragged),
    row("unique_dim", [indices(2, &[3, 11])], "joined(a.unique(True, True, True, dim=1))", |[a]| all_of(a.unique_dim(1).unwrap())).is(Ragged),
]}
