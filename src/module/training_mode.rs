//! Whether a layer is being trained.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Module, Visitor, clone_shared, find_handles};

/// A field for a layer that behaves otherwise in training, as dropout does.
///
/// It starts in training, and [`ModuleExt::train`](crate::ModuleExt::train) and [`ModuleExt::eval`](crate::ModuleExt::eval) of any module that holds it
/// switch it. A clone is the same switch, except in a [`deep_copy`](crate::ModuleExt::deep_copy).
#[derive(Debug, Default)]
pub struct TrainingMode {
    is_evaluating: Arc<AtomicBool>,
}

impl TrainingMode {
    /// A switch that is set to training.
    pub fn new() -> Self {
        Self::default()
    }

    /// False after [`ModuleExt::eval`](crate::ModuleExt::eval).
    pub fn is_training(&self) -> bool {
        super::param::note_read();
        !self.is_evaluating.load(Ordering::Relaxed)
    }
}

impl Clone for TrainingMode {
    fn clone(&self) -> Self {
        Self { is_evaluating: clone_shared(&self.is_evaluating, |_| (!self.is_training()).into()) }
    }
}

impl Module for TrainingMode {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.provide(|| self.clone());
    }
}

pub(super) fn set_all(module: &(impl Module + ?Sized), is_training: bool) {
    for (_, mode) in find_handles::<TrainingMode>(module) {
        mode.is_evaluating.store(!is_training, Ordering::Relaxed);
    }
}
