//! Layers in a row.

use std::any::Any;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::module::{expose, noting_reads};
use crate::tensor::Location;
use crate::warning::warn;
use crate::{Activation, Module, ModuleExt, Tensor, TrainingMode, Visitor};

/// A module from one tensor to one, which can therefore stand in a [`Sequential`].
pub trait Layer: Module {
    /// The layer's output.
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor;
}

macro_rules! layers {
    ($($layer:ty),*) => {$(
        impl Layer for $layer {
            fn forward(&self, x: &Tensor) -> Tensor {
                <$layer>::forward(self, x)
            }
        }
    )*};
}

layers!(Linear, SwiGlu, Embedding, EmbeddingBag, Flatten, Sequential);
layers!(Dropout, Dropout1d, Dropout2d, Dropout3d);
layers!(RmsNorm, LayerNorm, GroupNorm, BatchNorm, InstanceNorm);
layers!(Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d);
layers!(MaxPool1d, MaxPool2d, MaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d);
layers!(AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d);

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<L: Layer + ?Sized> Layer for $pointer {
            fn forward(&self, x: &Tensor) -> Tensor {
                L::forward(self, x)
            }
        }
    )*};
}

pointers!(&L, Box<L>, Arc<L>);

impl Layer for Activation {
    fn forward(&self, x: &Tensor) -> Tensor {
        Activation::forward(*self, x)
    }
}

/// Without a mask.
impl Layer for TransformerEncoderLayer {
    fn forward(&self, x: &Tensor) -> Tensor {
        TransformerEncoderLayer::forward(self, x, &crate::AttentionOptions::new())
    }
}

/// Without a mask.
impl Layer for TransformerEncoder {
    fn forward(&self, x: &Tensor) -> Tensor {
        TransformerEncoder::forward(self, x, &crate::AttentionOptions::new())
    }
}

/// Passes a tensor through layers in turn. They are named by their places, as in PyTorch.
///
/// ```
/// use tapegrad::{nn, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = nn::Sequential::new()
///     .then(nn::Linear::new(4, 16, &rng))
///     .then_fn(|x| x.leaky_relu(0.2))
///     .then(nn::Linear::new(16, 2, &rng));
/// assert_eq!(model.named_parameters()[2].0, "2.weight");
///
/// // A place gives any layer, and `get` gives one of a known type.
/// model[0].freeze();
/// let head: &nn::Linear = model.get(2).unwrap();
/// assert_eq!(head.weight.shape(), [2, 16]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Sequential {
    layers: Vec<Box<dyn Stage>>,
    mode: TrainingMode,
}

impl Sequential {
    /// No layers yet, so that its output is its input.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a layer at the end. After [`eval`](ModuleExt::eval), the layer is put in that mode too.
    pub fn then(mut self, layer: impl Layer + Clone + Send + Sync + 'static) -> Self {
        if !self.mode.is_training() {
            layer.eval();
        }
        self.layers.push(Box::new(layer));
        self
    }

    /// Adds a function at the end. For a closure that captures, use [`then_closure`](Self::then_closure).
    // A generic argument would not infer the closures in `then_fn(if deep { |x| … } else { |x| … })`.
    #[track_caller]
    pub fn then_fn(self, function: fn(&Tensor) -> Tensor) -> Self {
        self.then_closure(function)
    }

    /// Adds a closure at the end, which may capture numbers and tensors.
    ///
    /// A layer that it captures is not part of this module, so it would go untrained and unsaved, and miss `eval`. Using
    /// one gives a warning: pass it to [`then`](Self::then).
    #[track_caller]
    pub fn then_closure(
        self,
        function: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static,
    ) -> Self {
        self.then(Function {
            function: Arc::new(function),
            added_at: Location::caller(),
            has_warned: Arc::default(),
        })
    }

    /// The number of layers.
    pub fn len(&self) -> usize {
        self.layers.len()
    }

    /// Whether it has no layers.
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// The layer at `place`, if there is one and it is an `L`.
    pub fn get<L: Layer + 'static>(&self, place: usize) -> Option<&L> {
        let layer: &dyn Any = &**self.layers.get(place)?;
        layer.downcast_ref()
    }

    /// The layers in turn.
    pub fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = &(dyn Layer + Send + Sync + 'static)> + ExactSizeIterator
    {
        (0..self.len()).map(|place| &self[place])
    }

    /// The last layer's output.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let mut x = x.clone();
        for layer in &self.layers {
            x = layer.forward(&x);
        }
        expose(self, "output", x)
    }
}

impl Index<usize> for Sequential {
    type Output = dyn Layer + Send + Sync;

    #[track_caller]
    fn index(&self, place: usize) -> &Self::Output {
        let len = self.len();
        check_index!(place < len, "Sequential: place {place} is not among {len} layers");
        &*self.layers[place]
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor) {
        self.layers.visit(visitor);
        self.mode.visit(visitor);
    }
}

impl Clone for Sequential {
    fn clone(&self) -> Self {
        let layers = self.layers.iter().map(|layer| (**layer).boxed_clone()).collect();
        Self { layers, mode: self.mode.clone() }
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.layers.iter().map(|layer| (**layer).kind())).finish()
    }
}

trait Stage: Layer + Any + Send + Sync {
    fn boxed_clone(&self) -> Box<dyn Stage>;
    fn kind(&self) -> &'static str;
}

impl<L: Layer + Clone + Send + Sync + 'static> Stage for L {
    fn boxed_clone(&self) -> Box<dyn Stage> {
        Box::new(self.clone())
    }

    fn kind(&self) -> &'static str {
        std::any::type_name::<L>()
    }
}

#[derive(Clone, Module)]
struct Function {
    #[module(skip)]
    function: Arc<dyn Fn(&Tensor) -> Tensor + Send + Sync>,
    #[module(skip)]
    added_at: Location,
    #[module(skip)]
    has_warned: Arc<AtomicBool>,
}

impl Layer for Function {
    fn forward(&self, x: &Tensor) -> Tensor {
        let (output, has_read) = noting_reads(|| (self.function)(x));
        if has_read && !self.has_warned.swap(true, Ordering::Relaxed) {
            warn(format_args!(
                "the closure added at {} uses a parameter or a training mode, which is not trained, saved or switched by \
                 eval unless the model holds it elsewhere; add its layer with then",
                self.added_at
            ));
        }
        expose(self, "output", output)
    }
}
