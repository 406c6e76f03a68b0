//! Connectionist temporal classification (Graves and others, 2006).
//!
//! A target's states are its labels, with a blank before, between and after them.

use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Func, Kernel, Kind, Output, Reducer};
use crate::tensor::{Array, Site};
use crate::{DType, Tensor};

const OP: &str = "ctc_loss";

impl Tensor {
    /// For log-probabilities `[time, batch, classes]`, each example's negated log-likelihood, widened.
    #[track_caller]
    pub(crate) fn ctc_losses(
        &self,
        targets: &Self,
        [input_lengths, target_lengths]: [&Self; 2],
        blank: usize,
    ) -> Self {
        let _site = Site::of(OP).enter();
        self.expect_float(OP);
        let (&[steps, batch, classes], &[examples, most]) = (self.shape(), targets.shape()) else {
            mistake!(
                Shape,
                "{OP}: needs [time, batch, classes] and targets [batch, length], not {:?} and {:?}; pad_sequence pads targets",
                self.shape(),
                targets.shape()
            );
        };
        check_index!(
            blank < classes,
            "{OP}: the blank is {blank}, but there are {classes} classes"
        );
        for given in [targets, input_lengths, target_lengths] {
            self.expect_same_device(OP, given);
            check_dtype!(
                given.dtype().kind() == Kind::Int,
                "{OP}: targets and lengths must be integers, not {given:?}"
            );
        }
        check_shape!(
            examples == batch
                && [input_lengths, target_lengths].iter().all(|lengths| lengths.shape() == [batch]),
            "{OP}: targets {:?} and lengths {:?} and {:?} do not fit {:?}, which is [time, batch, classes]",
            targets.shape(),
            input_lengths.shape(),
            target_lengths.shape(),
            self.shape()
        );
        let step_counts = input_lengths
            .lengths_up_to(steps, "an input length is negative, or longer than the input");
        let counts = target_lengths
            .lengths_up_to(most, "a target length is negative, or longer than the targets");
        let (is_padding, targets) =
            (targets.positions_over(OP, &[1]).ge(counts.unsqueeze(1)), targets.long());
        let is_label = (&is_padding | targets.ge(0) & targets.lt(classes) & targets.ne(blank))
            .verified(OP, "a target is the blank, or is not among the classes");
        let targets = (is_label & !is_padding).where_(targets, blank).to_dtype(DType::I32);
        let labels =
            Self::stack(&[targets.full_like(blank), targets], -1).flatten(1, 2).pad([0, 1], blank);
        -apply_fused(Paths, &[self, &labels, &step_counts, &(counts * 2 + 1)])
    }

    /// These as i32. It is a fault, for `reason`, unless all are from 0 to `most`.
    #[track_caller]
    fn lengths_up_to(&self, most: usize, reason: &'static str) -> Self {
        let lengths = self.long();
        (lengths.ge(0) & lengths.le(most))
            .verified(OP, reason)
            .where_(lengths, 0)
            .to_dtype(DType::I32)
    }
}

/// The log-probability of all of a target's paths, from the inputs of [`Kernel::Ctc`]. Where there is no path, it has a
/// gradient of 0.
struct Paths;

impl Fused for Paths {
    fn name(&self) -> &'static str {
        OP
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let [log_probs, labels, step_counts, state_counts] = inputs else {
            unreachable!("it has four inputs")
        };
        let (impossible, width) = (f64::NEG_INFINITY, labels.size(1));
        let (states, emitted) = (
            labels.positions_over(OP, &[1]),
            log_probs.widened().gathered(2, &labels.unsqueeze(0)),
        );
        let from_below =
            |x: &Tensor, by: usize, value: f64| x.pad([by, 0], value).narrow(1, 0, width);
        let skips = labels.ne(from_below(labels, 2, -1.0));
        let mut reached = states.eq(0).where_(emitted.zeros_of(labels.shape()), impossible);
        for (step, emitted) in emitted.unbind(0).iter().enumerate() {
            let skipped = skips.where_(from_below(&reached, 2, impossible), impossible);
            let arriving =
                Tensor::stack(&[from_below(&reached, 1, impossible), skipped, reached.clone()], 0)
                    .log_total_of_chances(0);
            reached = step_counts.gt(step).unsqueeze(1).where_(arriving + emitted, reached);
        }
        let from_end = state_counts.unsqueeze(1) - states;
        (from_end.eq(1) | from_end.eq(2)).where_(reached, impossible).log_total_of_chances(1)
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let outputs = [lattice(inputs), Output::new(DType::F32, inputs[2].shape())];
        let [lattice, totals] = launch(false, inputs, outputs)?;
        // A state that no path reaches holds −∞, which is no anomaly.
        lattice.note_discarded();
        Some((totals, vec![lattice]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let [through] = launch(true, &[inputs, &[&residuals[0]]].concat(), [lattice(inputs)])?;
        // Each step's shares add up to one. Dividing by their own sum cancels the error that they have in common.
        let [odds] = Array::map([&through, &through.reduce(Reducer::Max, &[2])], |[own, most]| {
            [most
                .is(Func::Eq, f64::NEG_INFINITY)
                .select(own.literal(0), (own - most).apply(Func::Exp))]
        });
        let (batch, states) = (inputs[1].shape()[0], inputs[1].shape()[1]);
        let [shares] = Array::map(
            [&odds, &odds.reduce(Reducer::Sum, &[2]), &grad.reshape(&[batch, 1, 1])],
            |[own, sum, grad]| [sum.is(Func::Eq, 0).select(sum, own / sum * grad)],
        );
        let labels = inputs[1].reshape(&[1, batch, states]);
        let by_class =
            shares.permute(&[1, 0, 2]).scatter(Reducer::Sum, 2, &labels, inputs[0].shape()[2]);
        Some(vec![by_class.cast(inputs[0].dtype())])
    }
}

fn lattice(inputs: &[&Array]) -> Output {
    Output::new(DType::F32, &[inputs[1].shape()[0], inputs[0].shape()[0], inputs[1].shape()[1]])
}

fn launch<const N: usize>(
    is_backward: bool,
    inputs: &[&Array],
    outputs: [Output; N],
) -> Option<[Array; N]> {
    let dense = Vec::from_iter(inputs.iter().map(|input| input.widened().contiguous()));
    Array::try_launch(Kernel::Ctc { is_backward }, &Vec::from_iter(&dense), outputs)
}
