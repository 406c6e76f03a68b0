//! Attention by the back end's kernels, which store no scores.

use smallvec::SmallVec;

use super::{Attend, OP};
use crate::autograd::{Fused, Residuals, VmapLevels};
use crate::backend::Support;
use crate::ir::{Attention, AttentionPass, Dims, Extras, Func, Kernel, Output, Reducer, Scalar};
use crate::tensor::Array;
use crate::{DType, Tensor};

/// Between `[batch, heads, positions, size]` and `[batch, positions, heads, size]`.
const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

/// What the passes in one direction share.
struct Passes<'a> {
    op: &'a Attend,
    support: Support,
    /// Padded and converted for the back end. Zeros at the end of each head change no score.
    operands: SmallVec<[Array; 5]>,
    extras: Extras<Option<&'a Array>>,
}

impl<'a> Passes<'a> {
    /// `others` follow the queries, keys and values.
    fn new(
        op: &'a Attend,
        pass: AttentionPass,
        inputs: &[&'a Array],
        others: &[&'a Array],
    ) -> Option<Self> {
        let floats: SmallVec<[_; 5]> = inputs[..3].iter().chain(others).copied().collect();
        let support =
            Array::support(&Kernel::Attention(Attention { pass, ..op.attention }), &floats)?;
        let converted = |x: &Array| {
            x.zero_padded(3, x.shape()[3].next_multiple_of(support.width_multiple))
                .converted_for(&support)
        };
        let extras = op.attention.extras_of(inputs).0.map(Option::<&&Array>::copied);
        Some(Self { op, support, operands: floats.into_iter().map(converted).collect(), extras })
    }

    fn launch<const OUTPUTS: usize>(
        &self,
        pass: AttentionPass,
        outputs: [Output; OUTPUTS],
    ) -> [Array; OUTPUTS] {
        let Extras { bias, mask, documents } = self.extras;
        let extras = [
            bias.map(|bias| bias.view(bias.layout().compact())),
            mask.map(|mask| packed(mask, pass)),
            documents.map(Array::contiguous),
        ];
        let inputs = self.operands.iter().cloned().chain(extras.into_iter().flatten());
        let mut settings = SmallVec::<[_; 5]>::new();
        settings.push(Scalar::Int(self.op.first_query.try_into().unwrap_or(i64::MAX)));
        settings.extend(self.op.dropout.iter().flat_map(|dropout| dropout.to_constants()));
        let kernel = Kernel::Attention(Attention { pass, ..self.op.attention });
        Array::launch_converted(kernel, &self.support, inputs, &settings, outputs)
    }

    /// The outputs are given and returned with the heads before the positions.
    fn launch_by_heads<const OUTPUTS: usize>(
        &self,
        pass: AttentionPass,
        mut outputs: [Output; OUTPUTS],
    ) -> [Array; OUTPUTS] {
        outputs.iter_mut().for_each(|output| output.shape.swap(1, 2));
        self.launch(pass, outputs).map(|result| result.permute(&SWAP_HEADS))
    }

    fn of_bias(&self, bias: &Array) -> Array {
        let (mut shape, scores) = (Dims::from_slice(bias.shape()), self.operands[0].shape());
        // A softmax ignores what is added to all its scores alike.
        if shape[3] == 1 {
            return bias.scalar_like(0.0).expand(&shape);
        }
        // Sums over the queries are few, so each head finds its own.
        if shape[2] == 1 {
            shape[..2].copy_from_slice(&scores[..2]);
        }
        let [sums] = self.launch(AttentionPass::BackwardBias, [Output::new(DType::F32, &shape)]);
        let unsummed = Dims::from_iter((0..2).filter(|&axis| shape[axis] > bias.shape()[axis]));
        sums.reduce(Reducer::Sum, &unsummed)
    }
}

/// A mask of bools as the bits that `pass` takes. The planner finds that all layers share them.
fn packed(mask: &Array, pass: AttentionPass) -> Array {
    const BITS: usize = Attention::MASK_BITS;
    let mask = mask.view(mask.layout().compact());
    let mask = if pass.owns_keys() { mask.permute(&[0, 1, 3, 2]) } else { mask };
    if mask.shape()[3] == 1 {
        let [words] = Array::map([&mask], |[seen]| [seen.cast(DType::I32).apply(Func::Neg)]);
        return words;
    }
    let words = [&mask.shape()[..3], &[mask.shape()[3].div_ceil(BITS)]].concat();
    let seen = mask.edge_padded(3, words[3] * BITS).reshape(&[&words[..], &[BITS]].concat());
    let [bits] =
        Array::map([&seen, &Array::positions(BITS as i32, mask.device())], |[seen, place]| {
            [seen.cast_like(place).with(Func::ShiftLeft, place)]
        });
    bits.reduce(Reducer::Sum, &[4]).cast(DType::I32).reshape(&words)
}

impl Fused for Attend {
    fn name(&self) -> &'static str {
        OP
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        self.define_with(&Vec::from_iter(inputs), |weights| match self.dropout {
            Some(dropout) => weights.dropped(dropout, &VmapLevels::default()),
            None => weights,
        })
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let passes = Passes::new(self, AttentionPass::Forward, inputs, &[])?;
        let outputs =
            [(inputs[0].dtype(), passes.operands[2].shape()[3]), (DType::F32, Attention::STATS)]
                .map(|(dtype, size)| {
                    let mut output = Output::new(dtype, inputs[0].shape());
                    output.shape[3] = size;
                    output
                });
        let [padded, stats] = passes.launch_by_heads(AttentionPass::Forward, outputs);
        Some((padded.slice(3, 0, inputs[2].shape()[3], 1), vec![padded, stats]))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        let (output, stats) = (&residuals[0], &residuals[1]);
        let mut passes = Passes::new(self, AttentionPass::BackwardDq, inputs, &[grad, stats])?;
        // The padding that both have is summed too, so that the rows stay contiguous.
        let width = output.shape()[3].min(passes.operands[3].shape()[3]);
        let [grad, output] = [&passes.operands[3], output].map(|x| x.slice(3, 0, width, 1));
        let [grad, output, stats] = [&grad, &output, stats].map(|x| x.permute(&SWAP_HEADS));
        let [terms] =
            Array::map([&grad, &output], |[grad, output]| [grad.widened() * output.widened()]);
        let delta = terms.reduce(Reducer::Sum, &[3]);
        let columns = Array::positions(Attention::STATS as i32, grad.device());
        let [stats] = Array::map([&columns, &stats, &delta], |[column, stat, delta]| {
            [column.is(Func::Lt, 2).select(stat, delta)]
        });
        passes.operands[4] = stats.permute(&SWAP_HEADS);

        let [q, k, v] = [0, 1, 2]
            .map(|input| Output::new(inputs[input].dtype(), passes.operands[input].shape()));
        let dq = passes.launch_by_heads(AttentionPass::BackwardDq, [q]);
        let dk_and_dv = passes.launch_by_heads(AttentionPass::BackwardDkDv, [k, v]);
        let padded = dq.into_iter().chain(dk_and_dv).zip(inputs);
        let unpadded = padded.map(|(gradient, input)| gradient.slice(3, 0, input.shape()[3], 1));
        Some(unpadded.chain(passes.extras.bias.map(|bias| passes.of_bias(bias))).collect())
    }
}
