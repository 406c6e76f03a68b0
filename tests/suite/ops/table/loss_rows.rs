//! The rows of the less common losses.

use tapegrad::nn::{self, CtcLoss, GaussianNllLoss, PoissonNllLoss, Reduction, TripletMarginLoss};
use tapegrad::prelude::*;

use super::Trait::*;
use super::samples::{Input, between, indices, mask, positive, real};
use super::{Row, row, rows_of};

const ALIKE: [Input; 2] = [real(&[3, 5]), real(&[3, 5])];
const TRIPLE: [Input; 3] = [real(&[7, 5]), real(&[7, 5]), real(&[7, 5])];
/// Labels from two classes, so that many repeat.
const SPEECH: [Input; 2] = [real(&[7, 3, 4]), indices(2, &[3, 3])];

fn lengths(each: [usize; 3], beside: &Tensor) -> Tensor {
    Tensor::from_indices(&each, beside.device())
}

#[track_caller]
fn ctc(
    loss: CtcLoss,
    logits: &Tensor,
    targets: &Tensor,
    steps: [usize; 3],
    labels: [usize; 3],
) -> Tensor {
    loss.forward(
        &logits.log_softmax(-1),
        targets,
        &lengths(steps, logits),
        &lengths(labels, logits),
    )
}

#[rustfmt::skip]
pub fn table() -> Vec<Row> { rows_of![
    row("ctc_loss", SPEECH, "F.ctc_loss(a.log_softmax(-1), b + 1, (7, 5, 4), (3, 2, 0))",
        |[a, b]| nn::ctc_loss(&a.log_softmax(-1), &(b + 1), &lengths([7, 5, 4], a), &lengths([3, 2, 0], a))).is(Fixed)
        .refuses("the blank is 4, but there are 4 classes", |[a, b]| ctc(CtcLoss::new().blank(4), a, b, [7; 3], [3; 3]))
        .refuses("pad_sequence pads targets", |[a, b]| ctc(CtcLoss::new(), a, &b.flatten(0, 1), [7; 3], [3; 3]))
        .refuses("which is [time, batch, classes]", |[a, b]| ctc(CtcLoss::new(), &a.transpose(0, 1), b, [3; 3], [1; 3]))
        .faults("a target is the blank", |[a, b]| ctc(CtcLoss::new(), a, &b.zeros_like(), [7; 3], [3; 3]))
        .faults("is not among the classes", |[a, b]| ctc(CtcLoss::new(), a, &(b + 4), [7; 3], [3; 3]))
        .faults("longer than the input", |[a, b]| ctc(CtcLoss::new(), a, &(b + 1), [7, 8, 7], [3; 3]))
        .faults("longer than the targets", |[a, b]| ctc(CtcLoss::new(), a, &(b + 1), [7; 3], [3, 4, 3])),
    row("ctc_loss: with an input that is too short", SPEECH, "F.ctc_loss(a.log_softmax(-1), b, (2, 7, 0), (3, 3, 0), 3, 'none', True)",
        |[a, b]| ctc(CtcLoss::new().blank(3).zero_infinity(true).reduction(Reduction::None), a, b, [2, 7, 0], [3, 3, 0])).is(Fixed),
    row("smooth_l1_loss", ALIKE, "F.smooth_l1_loss(a, b, beta=1.5)", |[a, b]| nn::smooth_l1_loss(a, b, 1.5))
        .refuses("beta must not be negative", |[a, b]| nn::smooth_l1_loss(a, b, -1.0)),
    row("smooth_l1_loss: with no square", ALIKE, "F.smooth_l1_loss(a, b, beta=0)", |[a, b]| nn::smooth_l1_loss(a, b, 0.0)).is(Fixed),
    row("gaussian_nll_loss", [real(&[3, 5]), real(&[3, 5]), positive(&[3, 5])], "F.gaussian_nll_loss(a, b, c)", |[a, b, c]| nn::gaussian_nll_loss(a, b, c)).is(Unlike("inf"))
        .refuses("shape [5, 3] does not broadcast", |[a, b, c]| nn::gaussian_nll_loss(a, b, &c.t()))
        .faults("a variance is negative", |[a, b, c]| nn::gaussian_nll_loss(a, b, &-c)),
    row("gaussian_nll_loss: by rows, with a floor", [real(&[5, 5]), real(&[5, 5]), positive(&[5])], "F.gaussian_nll_loss(a, b, c, True, 1.5, 'sum')",
        |[a, b, c]| GaussianNllLoss::new().full(true).eps(1.5).reduction(Reduction::Sum).forward(a, b, c)).is(Fixed).is(Kinked),
    row("poisson_nll_loss", [real(&[3, 5]), positive(&[3, 5])], "F.poisson_nll_loss(a, b)", |[a, b]| nn::poisson_nll_loss(a, b)),
    row("poisson_nll_loss: of rates, in full", [positive(&[3, 5]), between(0.1, 5.0, &[3, 5])], "F.poisson_nll_loss(a, b, False, True, eps=0.1)",
        |[a, b]| PoissonNllLoss::new().log_input(false).full(true).eps(0.1).forward(a, b)).is(Fixed),
    row("margin_ranking_loss", [real(&[3, 5]), real(&[3, 5]), mask(&[3, 5])], "F.margin_ranking_loss(a, b, c * 2 - 1, 0.5)", |[a, b, c]| nn::margin_ranking_loss(a, b, &(c * 2 - 1), 0.5)).is(Unlike("u8")),
    // Vectors of one value have a gradient of about 1e-12, which f32 cannot tell from 0.
    row("cosine_embedding_loss", [real(&[7, 5]), real(&[7, 5]), mask(&[7])], "F.cosine_embedding_loss(a, b, c * 2 - 1, -0.1)", |[a, b, c]| nn::cosine_embedding_loss(a, b, &(c * 2 - 1), -0.1)).is(Unlike("u8")).is(Unlike("unit"))
        .refuses("targets [1, 7] do not fit vectors [7, 5]", |[a, b, c]| nn::cosine_embedding_loss(a, b, &c.unsqueeze(0), 0.0))
        .faults("a target is neither 1 nor -1", |[a, b, c]| nn::cosine_embedding_loss(a, b, &c.zeros_like(), 0.0)),
    row("triplet_margin_loss", TRIPLE, "F.triplet_margin_loss(a, b, c, 0.5)", |[a, b, c]| nn::triplet_margin_loss(a, b, c, 0.5)).is(Unlike("u8")),
    row("triplet_margin_loss: swapped", TRIPLE, "F.triplet_margin_loss(a, b, c, p=1, swap=True, reduction='none')",
        |[a, b, c]| TripletMarginLoss::new().p(1.0).swap(true).reduction(Reduction::None).forward(a, b, c)).is(Fixed),
]}
