//! Layers whose weight is computed from other parameters. Their names are those of PyTorch's `weight_norm` and
//! `spectral_norm` hooks, which published weights have.

use super::Layer;
use crate::module::expose;
use crate::ops::autocast::without_rounding;
use crate::{Buffer, Generator, Integer, Module, ModuleExt, Param, Tensor, TrainingMode, Visitor};

/// A layer whose weight can be normalised: a [`Linear`](super::Linear) or any convolution.
pub trait Weighted: sealed::Weighted {}

pub(super) mod sealed {
    use crate::{Param, Tensor, Visitor};

    pub trait Weighted {
        fn weight(&self) -> &Param;

        /// The weight's axis of outputs.
        fn output_axis(&self) -> usize;

        fn has_adapter(&self) -> bool {
            false
        }

        fn forward_with(&self, x: &Tensor, weight: &Tensor) -> Tensor;

        /// Visits all but an adapter, with the weight under `name`.
        fn visit_as(&self, name: &str, visitor: &mut Visitor);
    }
}

/// A layer whose weight is `weight_g · weight_v / |weight_v|`, so that its length and its direction are learnt apart.
///
/// ```
/// use tapegrad::{nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let layer = nn::WeightNorm::new(nn::Linear::new(8, 4, &rng), 0);
/// assert_eq!(layer.weight_g.shape(), [4, 1]);
/// assert_eq!(layer.forward(&Tensor::randn([2, 8], &rng)).shape(), [2, 4]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WeightNorm<L> {
    /// The lengths: of the weight's rank, with a size of one on all axes but one.
    pub weight_g: Param,
    /// Its weight is `weight_v`.
    layer: L,
    other_axes: Vec<usize>,
}

impl<L: Weighted> WeightNorm<L> {
    /// Gives `layer` a length for each position along its weight's `axis`, which is 0 by default in PyTorch. Its outputs
    /// start as they were. As in PyTorch, an axis of −1 stands for none, and gives the whole weight one length.
    #[track_caller]
    pub fn new(layer: L, axis: impl Integer) -> Self {
        let weight = plain_weight("WeightNorm", &layer);
        let axis = (axis.signed() != -1).then_some(weight.axis("WeightNorm", axis));
        let other_axes = Vec::from_iter((0..weight.ndim()).filter(|&other| Some(other) != axis));
        let lengths = weight.norm_keepdim(2.0, &other_axes);
        let weight_g = Param::new(if axis.is_some() { lengths } else { lengths.squeeze(..) });
        if layer.weight().is_frozen() {
            weight_g.freeze();
        }
        Self { weight_g, layer, other_axes }
    }

    /// The layer's output.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        expose(self, "output", self.layer.forward_with(x, &self.weight()))
    }

    /// The weight that the layer uses.
    #[track_caller]
    pub fn weight(&self) -> Tensor {
        let direction = self.layer.weight().value();
        let gain = self.weight_g.value().widened()
            / direction.widened().norm_keepdim(2.0, &self.other_axes);
        (&direction * gain).to_dtype(direction.dtype())
    }
}

impl<L: Weighted> Module for WeightNorm<L> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("weight_g", &self.weight_g);
        self.layer.visit_as("weight_v", visitor);
    }
}

/// A layer whose weight is `weight_orig` over its largest singular value, as in a GAN's discriminator.
///
/// That is estimated from the buffers `weight_u` and `weight_v`, which take one step of the power iteration in each forward
/// pass of training.
#[derive(Clone, Debug)]
pub struct SpectralNorm<L> {
    /// Its weight is `weight_orig`.
    layer: L,
    left: Buffer,
    right: Buffer,
    mode: TrainingMode,
}

impl<L: Weighted> SpectralNorm<L> {
    /// Normalises `layer`, with an estimate that has already had 15 steps.
    #[track_caller]
    pub fn new(layer: L, rng: &Generator) -> Self {
        const FIRST_STEPS: usize = 15;
        let weight = plain_weight("SpectralNorm", &layer);
        let matrix = as_matrix(&weight, layer.output_axis());
        let mut vectors = power_step(
            &matrix,
            &matrix.zeros_of(&[matrix.size(0), 1]).randn_like(&rng.on(matrix.device())),
        );
        for _ in 1..FIRST_STEPS {
            vectors = power_step(&matrix, &vectors[0]);
        }
        let [left, right] =
            vectors.map(|vector| Buffer::new(vector.flatten(0, 1).to_dtype(weight.dtype())));
        Self { layer, left, right, mode: TrainingMode::new() }
    }

    /// The layer's output.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        if self.mode.is_training() {
            self.refine();
        }
        expose(self, "output", self.layer.forward_with(x, &self.weight()))
    }

    /// The weight that the layer uses, by the estimate as it stands.
    #[track_caller]
    pub fn weight(&self) -> Tensor {
        let weight = self.layer.weight().value();
        let along =
            (as_matrix(&weight, self.layer.output_axis()) * self.right.value().widened()).sum(1);
        (weight.widened() / (along * &self.left).sum(0)).to_dtype(weight.dtype())
    }

    #[track_caller]
    fn refine(&self) {
        const LAYER: &str = "SpectralNorm";
        let matrix = as_matrix(&self.layer.weight().value().detach(), self.layer.output_axis());
        check_usage!(
            !matrix.is_batched(),
            "{LAYER}: cannot update its estimate inside vmap; call eval"
        );
        let vectors = power_step(&matrix, &self.left.value().widened().unsqueeze(1));
        for (buffer, vector) in [&self.left, &self.right].into_iter().zip(vectors) {
            // A weight of zeros would leave no direction to go on from.
            Buffer::update_all(LAYER, [buffer], |[old]| {
                [vector.any(..).where_(vector.flatten(0, 1), old)]
            });
        }
    }
}

impl<L: Weighted> Module for SpectralNorm<L> {
    fn visit(&self, visitor: &mut Visitor) {
        self.layer.visit_as("weight_orig", visitor);
        visitor.field("weight_u", &self.left);
        visitor.field("weight_v", &self.right);
        visitor.field("mode", &self.mode);
    }
}

impl<L: Weighted> Layer for WeightNorm<L> {
    fn forward(&self, x: &Tensor) -> Tensor {
        Self::forward(self, x)
    }
}

impl<L: Weighted> Layer for SpectralNorm<L> {
    fn forward(&self, x: &Tensor) -> Tensor {
        Self::forward(self, x)
    }
}

#[track_caller]
fn plain_weight(wrapper: &str, layer: &impl Weighted) -> Tensor {
    check_usage!(!layer.has_adapter(), "{wrapper}: the layer has a LoRA adapter; merge that first");
    layer.weight().value().detach()
}

/// Widened, with a row for each output.
#[track_caller]
fn as_matrix(weight: &Tensor, output_axis: usize) -> Tensor {
    weight.widened().movedim(output_axis, 0).flatten(1, -1)
}

/// The next left and right singular vectors, from the last left one. All are columns.
#[track_caller]
fn power_step(matrix: &Tensor, left: &Tensor) -> [Tensor; 2] {
    const EPS: f64 = 1e-12;
    let _precision = without_rounding();
    let right = matrix.t().matmul(left).normalize(2.0, 0, EPS);
    [matrix.matmul(&right).normalize(2.0, 0, EPS), right]
}
