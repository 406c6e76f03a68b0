//! Low-rank adaptation.

mod peft;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

pub(crate) use self::peft::PeftInfo;
use super::init::default_uniform;
use super::{Dropout, Linear};
use crate::module::{Locks, Setting, clone_shared, dotted, find_handles, stored_values};
use crate::ops::autocast::autocasts;
use crate::tensor::Replacement;
use crate::{
    Generator, Module, ModuleExt, Param, Precision, Result, Tensor, TrainingMode, Visitor,
    with_precision,
};

type Targets = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Fine-tunes the [`Linear`] layers inside any model through small matrices: a layer then computes
/// `x · (weight + alpha / rank · B · A)ᵀ`. A and B are named `lora_A.weight` and `lora_B.weight`, and
/// are f32 beside a half, whose rounding would swallow their steps.
///
/// ```
/// use tapegrad::{nn, optim, prelude::*};
///
/// let rng = Generator::new(0, &Device::auto()?);
/// let model = nn::SwiGlu::new(64, 256, &rng);
/// nn::Lora::new(4).targets(|path| path != "gate").attach(&model, &rng);
/// // Made afterwards, an optimizer finds the adapters.
/// let optimizer = optim::AdamW::new(&model, 1e-3);
/// assert_eq!(nn::Lora::adapters(&model).len(), 4);
/// nn::Lora::merge(&model);
/// assert_eq!(model.parameters().len(), 3);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Lora {
    rank: usize,
    alpha: f64,
    dropout: f64,
    targets: Option<Targets>,
}

impl Lora {
    /// Adapters of this rank, for every layer whose weight is not tied.
    #[track_caller]
    pub fn new(rank: usize) -> Self {
        check_value!(rank > 0, "Lora: the rank must be at least 1");
        Self { rank, alpha: rank as f64, dropout: 0.0, targets: None }
    }

    /// Sets alpha, which is the rank by default. Saved adapters load only under the same.
    #[track_caller]
    pub fn alpha(self, alpha: f64) -> Self {
        check_value!(alpha.is_finite(), "Lora: alpha is {alpha}");
        Self { alpha, ..self }
    }

    /// Sets the rate of dropout on the adapters' inputs, while their layers are in training.
    #[track_caller]
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout: super::dropout::checked_rate(dropout), ..self }
    }

    /// Adapts only the layers whose paths `is_target` picks, such as `layers.0.self_attn.q_proj`.
    pub fn targets(self, is_target: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { targets: Some(Arc::new(is_target)), ..self }
    }

    /// Freezes `model` and adds the adapters. B starts at zeros, so its outputs do not change yet. Pass
    /// the whole model, since a part does not show its ties to the rest.
    ///
    /// The head of a classifier from [`models`](crate::models) gets no adapter and is not frozen, as in PEFT.
    #[track_caller]
    pub fn attach(&self, model: &(impl Module + ?Sized), rng: &Generator) {
        let (tied, heads) = (tied_ids(model), PeftInfo::heads(model));
        let (mut attached, mut slots) = (Vec::new(), HashSet::new());
        for (path, layer) in find_handles::<Target>(model) {
            if is_within(&path, &heads) {
                continue;
            }
            let is_tied = tied.contains(&layer.weight.id());
            if !self.targets.as_ref().map_or(!is_tied, |is_target| is_target(&path)) {
                continue;
            }
            check_usage!(
                !is_tied,
                "Lora: the weight of {path:?} is tied, so it could not be merged"
            );
            check_usage!(layer.slot.read().is_none(), "Lora: {path:?} already has an adapter");
            check_usage!(
                slots.insert(Arc::as_ptr(&layer.slot)),
                "Lora: {path:?} is a clone of another layer, with a new weight; use Linear::from_parts"
            );
            attached.push((self.adapter_for(&layer, rng), layer));
        }
        let but =
            if heads.is_empty() { "" } else { ", but for any of its head, which is trained whole" };
        check_usage!(!attached.is_empty(), "Lora: no Linear layer of this model is a target{but}");
        install(model, attached, &heads);
    }

    /// Adds each adapter's product to its layer's weight, and removes it. What was frozen stays so.
    ///
    /// It needs room for a second copy of those weights. On a fault it changes nothing, which the next read
    /// that depends on them reports, and so does [`Device::sync`](crate::Device::sync).
    pub fn merge(model: &(impl Module + ?Sized)) {
        _ = Self::try_merge(model);
    }

    pub(crate) fn try_merge(model: &(impl Module + ?Sized)) -> Result<()> {
        let mut layers =
            Vec::from_iter(find_handles::<Target>(model).into_iter().map(|(_, own)| own));
        layers.sort_by_key(|layer| Arc::as_ptr(&layer.slot));
        layers.dedup_by_key(|layer| Arc::as_ptr(&layer.slot));
        // The slots are locked first, since a forward pass holds one while it reads its adapter.
        let mut slots = Vec::from_iter(layers.iter().map(|layer| layer.slot.write()));
        let adapted =
            layers.iter().zip(&slots).filter_map(|(layer, own)| Some((layer, own.as_ref()?)));
        let mut layers = Vec::from_iter(adapted.map(|(layer, own)| (layer, own.clone())));
        layers.sort_by_key(|(layer, _)| layer.weight.id());
        let params = layers.iter().flat_map(|(layer, own)| [&layer.weight, &own.down, &own.up]);
        let mut locks = Locks::of(params);
        let changes =
            Vec::from_iter(layers.iter().map(|(layer, adapter @ Adapter { down, up, .. })| {
                let [old, down, up] =
                    [&layer.weight, down, up].map(|own| Tensor::from(locks.array(own)));
                let product = with_precision(Precision::F32, || match layer.is_transposed {
                    true => down.widened().t().matmul(&up.widened().t()),
                    false => up.widened().matmul(&down.widened()),
                });
                let merged = (old.widened() + product * adapter.scale()).to_dtype(old.dtype());
                (&layer.weight, merged.values("Lora::merge").clone())
            }));
        locks.try_replace("Lora::merge", &changes, Replacement::default())?;
        slots.iter_mut().for_each(|slot| **slot = None);
        Ok(())
    }

    /// The adapters' parameters by name: a module to save or load without the rest of `model`.
    pub fn adapters(model: &(impl Module + ?Sized)) -> BTreeMap<String, Param> {
        let mut adapters = BTreeMap::new();
        for (path, layer) in find_handles::<Target>(model) {
            let named = layer.slot.read().named_parameters().into_iter();
            adapters.extend(named.map(|(name, param)| (dotted(&path, &name), param)));
        }
        adapters
    }

    #[track_caller]
    fn adapter_for(&self, layer: &Target, rng: &Generator) -> Adapter {
        let (weight, axis) = (layer.weight.array(), usize::from(layer.is_transposed));
        let (outputs, inputs) = (weight.shape()[axis], weight.shape()[1 - axis]);
        let alpha = Setting { name: "LoRA alpha", value: self.alpha.to_string(), is_binding: true };
        let down = default_uniform(&[self.rank, inputs], inputs, &rng.on(weight.device()));
        let adapter = Adapter {
            down: down.with_setting(alpha.clone()),
            up: Param::new(Tensor::zeros([outputs, self.rank], weight.device()))
                .with_setting(alpha),
            dropout: (self.dropout != 0.0)
                .then(|| Dropout::following(&layer.mode, self.dropout, rng)),
            alpha: self.alpha,
            loaded_with: Arc::default(),
        };
        adapter.cast_to(weight.dtype().register());
        adapter
    }
}

/// Freezes all of `model` but its adapters and the modules `trained_whole`, and gives each layer its adapter.
fn install(
    model: &(impl Module + ?Sized),
    adapters: Vec<(Adapter, Target)>,
    trained_whole: &[String],
) {
    let earlier: HashSet<_> = Lora::adapters(model).values().map(Param::id).collect();
    for (name, param) in model.named_parameters() {
        if !earlier.contains(&param.id()) && !is_within(&name, trained_whole) {
            param.freeze();
        }
    }
    adapters.into_iter().for_each(|(adapter, layer)| *layer.slot.write() = Some(adapter));
}

fn tied_ids(model: &(impl Module + ?Sized)) -> HashSet<u64> {
    let tied = stored_values(model).into_iter().filter(|own| own.names.len() > 1);
    tied.map(|own| own.param.id()).collect()
}

/// Whether `path` is one of `modules`, or that of a part of one.
pub(crate) fn is_within(path: &str, modules: &[impl AsRef<str>]) -> bool {
    let mut rests = modules.iter().filter_map(|module| path.strip_prefix(module.as_ref()));
    rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl fmt::Debug for Lora {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lora")
            .field("rank", &self.rank)
            .field("alpha", &self.alpha)
            .field("dropout", &self.dropout)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
struct Adapter {
    down: Param,
    up: Param,
    dropout: Option<Dropout>,
    alpha: f64,
    /// The names of the model's own values that came in one folder with it, and so go with it again.
    loaded_with: Arc<[String]>,
}

impl Adapter {
    fn rank(&self) -> usize {
        self.down.shape()[0]
    }

    fn scale(&self) -> f64 {
        self.alpha / self.rank() as f64
    }
}

impl Module for Adapter {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field("lora_A.weight", &self.down);
        visitor.field("lora_B.weight", &self.up);
        visitor.field("lora_dropout", &self.dropout);
    }
}

/// Where a layer keeps its adapter. Clones share it, as they do the weight that it is merged into.
#[derive(Debug, Default)]
pub(crate) struct AdapterSlot {
    slot: Arc<RwLock<Option<Adapter>>>,
    /// The layer's, for an adapter that is attached later.
    mode: TrainingMode,
}

impl AdapterSlot {
    pub fn is_empty(&self) -> bool {
        self.slot.read().is_none()
    }

    /// If there is an adapter: `x` at its rank, and the weight that leads from there to the outputs.
    #[track_caller]
    pub fn factors(&self, x: &Tensor) -> Option<[Tensor; 2]> {
        let slot = self.slot.read();
        let adapter @ Adapter { down, up, dropout, .. } = slot.as_ref()?;
        let x = if let Some(dropout) = dropout { &dropout.forward(x) } else { x };
        let down = down.value();
        let x = if autocasts([x, &down]) { x } else { &x.to_dtype(down.dtype()) };
        Some([x.linear(&down, None) * adapter.scale(), up.value()])
    }
}

impl Clone for AdapterSlot {
    fn clone(&self) -> Self {
        let slot = clone_shared(&self.slot, |slot| slot.read().clone().into());
        Self { slot, mode: self.mode.clone() }
    }
}

struct Target {
    weight: Param,
    is_transposed: bool,
    slot: Arc<RwLock<Option<Adapter>>>,
    mode: TrainingMode,
}

/// The part of a layer that LoRA finds and changes.
pub(super) struct Adaptable<'a>(pub &'a Linear);

impl Module for Adaptable<'_> {
    fn visit(&self, visitor: &mut Visitor) {
        let Linear { weight, is_transposed, adapter: AdapterSlot { slot, mode }, .. } = self.0;
        visitor.provide(|| Target {
            weight: weight.clone(),
            is_transposed: *is_transposed,
            slot: slot.clone(),
            mode: mode.clone(),
        });
        mode.visit(visitor);
        visitor.inner(&*slot.read());
    }
}
