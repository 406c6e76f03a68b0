//! A linear layer and the cross-entropy of its outputs, which never all exist at once.

mod chunks;

use self::chunks::{Coefficients, Head};
use crate::autograd::{Fused, Residuals, apply_fused};
use crate::ir::{Func, Kind, Reducer};
use crate::ops::autocast::{autocast_dtype, exempt, precise_dtype};
use crate::tensor::Array;
use crate::{DType, Tensor};

const OP: &str = "linear_cross_entropy";

/// A layer and its inputs, checked, and widened unless they are bf16.
pub(crate) struct LabelledRows {
    /// `[rows, width]`
    pub hidden: Tensor,
    /// `[classes, width]`
    pub weight: Tensor,
    /// `[classes]`
    pub bias: Option<Tensor>,
    /// `[rows]`, in range.
    pub labels: Tensor,
    /// That of the loss.
    pub dtype: DType,
}

impl LabelledRows {
    #[track_caller]
    pub fn new(hidden: &Tensor, weight: &Tensor, bias: Option<&Tensor>, labels: &Tensor) -> Self {
        for other in [weight].into_iter().chain(bias) {
            hidden.expect_mixable_floats(OP, other);
        }
        let (input, matrix) = (hidden.shape(), weight.shape());
        check_shape!(
            matrix.len() == 2 && input.last() == matrix.last(),
            "{OP}: input {input:?} does not fit weight {matrix:?}, which is [classes, in]"
        );
        if let Some(bias) = bias.map(Tensor::shape) {
            check_shape!(
                bias == &matrix[..1],
                "{OP}: bias {bias:?} does not fit weight {matrix:?}"
            );
        }
        hidden.expect_same_device(OP, labels);
        let (dtype, shape) = (labels.dtype(), labels.shape());
        check_dtype!(dtype.kind() == Kind::Int, "{OP}: labels must be integers, not {dtype}");
        check_shape!(
            shape == &input[..input.len() - 1],
            "{OP}: input {input:?} does not fit labels {shape:?}, which must lack only its last axis"
        );
        // The kernels multiply bf16 as it is. f16 would need a scale for the gradient of the logits.
        let is_bf16 = [hidden, weight].map(Tensor::dtype) == [DType::BF16; 2];
        let operand = |x: &Tensor| if is_bf16 { x.clone() } else { x.widened() };
        Self {
            hidden: operand(&hidden.as_rows()),
            weight: operand(weight),
            bias: bias.map(Tensor::widened),
            labels: labels.checked_indices(OP, weight.shape()[0]).with_shape(&[labels.numel()]),
            dtype: precise_dtype(hidden.dtype()),
        }
    }

    /// The loss of each row. Its backward pass computes the logits again.
    #[track_caller]
    pub fn losses(&self) -> Tensor {
        self.apply(None).with_shape(self.labels.shape())
    }

    /// The sum of the losses, each times its coefficient.
    #[track_caller]
    pub fn total(&self, coefficients: &Tensor, shares_are_at_most_one: bool) -> Tensor {
        self.apply(Some((coefficients, shares_are_at_most_one)))
    }

    #[track_caller]
    fn apply(&self, total: Option<(&Tensor, bool)>) -> Tensor {
        let _exempt = exempt(self.dtype);
        let column = [self.labels.numel(), 1];
        let labels = self.labels.with_shape(&column);
        let coefficients = total.map(|(coefficients, _)| coefficients.with_shape(&column));
        let layer = [Some(&self.hidden), Some(&self.weight), self.bias.as_ref()];
        let op = LinearCrossEntropy {
            has_bias: self.bias.is_some(),
            half: autocast_dtype([&self.hidden]),
            wanted: layer.map(|input| input.is_some_and(Tensor::is_traced)),
            result: total.map_or(Outcome::Each, |(_, at_most_one)| Outcome::Total { at_most_one }),
        };
        let inputs = layer.into_iter().chain([coefficients.as_ref(), Some(&labels)]).flatten();
        apply_fused(op, &Vec::from_iter(inputs))
    }
}

/// The inputs are the rows, the weight, any bias, for a total the coefficients, and last the labels.
/// Those two are columns.
struct LinearCrossEntropy {
    has_bias: bool,
    /// That of mixed precision, which the logits then have too.
    half: Option<DType>,
    /// Which of the first three may need a gradient. A read of the loss would compute any residual.
    wanted: [bool; 3],
    result: Outcome,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Each,
    /// Its gradient is one number, so the forward pass can compute the inputs' up to that factor.
    Total {
        at_most_one: bool,
    },
}

impl LinearCrossEntropy {
    fn layer_inputs(&self) -> usize {
        2 + usize::from(self.has_bias)
    }

    fn head(&self, inputs: &[&Array]) -> Head {
        let (bias, labels) = (self.has_bias.then(|| inputs[2]), inputs[inputs.len() - 1]);
        let dtypes = self.half.map_or([inputs[0].dtype(), DType::F32], |half| [half; 2]);
        Head::new(inputs[0], inputs[1], bias, labels, dtypes)
    }
}

impl Fused for LinearCrossEntropy {
    fn name(&self) -> &'static str {
        OP
    }

    fn define(&self, inputs: &[Tensor]) -> Tensor {
        let [hidden, weight] = [0, 1].map(|input| inputs[input].widened());
        let logits = hidden.linear(&weight, self.has_bias.then(|| &inputs[2])).widened();
        let losses = -logits.log_softmax(1).gathered(1, &inputs[inputs.len() - 1]);
        match self.result {
            Outcome::Each => losses,
            Outcome::Total { .. } => {
                let coefficients = &inputs[self.layer_inputs()];
                let is_ignored = coefficients.eq(0) & losses.isfinite().logical_not();
                (losses.masked_fill(&is_ignored, 0) * coefficients).sum(..)
            }
        }
    }

    fn forward(&self, inputs: &[&Array]) -> Option<(Array, Residuals)> {
        let head = self.head(inputs);
        let Outcome::Total { at_most_one } = self.result else {
            return Some((head.losses()?, Residuals::new()));
        };
        let coefficients = inputs[self.layer_inputs()];
        let (losses, mut residuals) =
            head.with_gradients(Coefficients { values: coefficients, at_most_one }, self.wanted)?;
        let [terms] = Array::map([&losses, coefficients], |[loss, coefficient]| {
            [coefficient.is(Func::Eq, 0).select(coefficient, loss * coefficient)]
        });
        // They are the gradient of the coefficients.
        residuals.push(losses);
        Some((terms.reduce(Reducer::Sum, &[0, 1]).reshape(&[]), residuals))
    }

    fn backward(&self, inputs: &[&Array], residuals: &[Array], grad: &Array) -> Option<Vec<Array>> {
        if self.result == Outcome::Each {
            let coefficients = Coefficients { values: grad, at_most_one: false };
            let gradients = self.head(inputs).with_gradients(coefficients, self.wanted)?.1;
            return Some(in_dtypes_of(inputs, gradients));
        }
        // A mean over no labels has an infinite `grad`, which must not reach the weights.
        let scaled = |residual| {
            let [gradient] = Array::map([residual, grad], |[residual, grad]| {
                [residual.is(Func::Eq, 0).select(residual, residual * grad)]
            });
            gradient
        };
        Some(in_dtypes_of(inputs, residuals.iter().map(scaled)))
    }
}

fn in_dtypes_of(inputs: &[&Array], gradients: impl IntoIterator<Item = Array>) -> Vec<Array> {
    gradients
        .into_iter()
        .zip(inputs)
        .map(|(gradient, input)| gradient.cast(input.dtype()))
        .collect()
}
