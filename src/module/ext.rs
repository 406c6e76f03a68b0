//! What every module can do.

use super::{Buffer, Module, Param, copy, stored_values, summary, training_mode};
use crate::Result;
use crate::ir::DType;
use crate::tensor::Device;

/// The methods of every [`Module`]. They follow from [`Module::visit`], so none can be overridden: a
/// layer that behaves otherwise in training holds a [`TrainingMode`](crate::TrainingMode).
pub trait ModuleExt: Module {
    /// Each parameter once, in the order of the fields. A tied one has its first name.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        let trained = stored_values(self).into_iter().filter(|stored| stored.is_trained);
        trained.map(|mut stored| (stored.names.swap_remove(0), stored.param)).collect()
    }

    /// Each parameter once, in the order of the fields.
    fn parameters(&self) -> Vec<Param> {
        self.named_parameters().into_iter().map(|(_, param)| param).collect()
    }

    /// Each buffer once, in the order of the fields.
    fn named_buffers(&self) -> Vec<(String, Buffer)> {
        let untrained = stored_values(self).into_iter().filter(|stored| !stored.is_trained);
        untrained.map(|mut stored| (stored.names.swap_remove(0), Buffer(stored.param))).collect()
    }

    /// The values in all parameters, frozen ones included, and tied ones once.
    fn num_parameters(&self) -> usize {
        self.parameters().iter().map(|param| param.shape().iter().product::<usize>()).sum()
    }

    /// Turns on dropout and the updates of running statistics, as in a new module.
    fn train(&self) {
        training_mode::set_all(self, true);
    }

    /// Turns off dropout, and makes batch norms use their running statistics. Ops still record
    /// derivatives: [`no_grad`](crate::no_grad) stops that.
    fn eval(&self) {
        training_mode::set_all(self, false);
    }

    /// Makes every parameter a constant, which has no gradient and which no optimizer steps.
    fn freeze(&self) {
        self.parameters().iter().for_each(|param| param.set_frozen(true));
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&self) {
        self.parameters().iter().for_each(|param| param.set_frozen(false));
    }

    /// A clone with parameters, buffers, adapters and training modes of its own, tied among themselves
    /// as the originals are. A plain clone shares them.
    #[must_use]
    #[track_caller]
    fn deep_copy(&self) -> Self
    where
        Self: Clone,
    {
        copy::deep_copy(self)
    }

    /// Moves every parameter and buffer to `device`, or on an error none. An optimizer's state
    /// follows at its next step.
    #[track_caller]
    fn move_to(&self, device: &Device) -> Result<()> {
        copy::move_all(self, device)
    }

    /// Converts every float parameter and buffer to `dtype`, or on a fault none. It needs room for both.
    ///
    /// The next read that depends on them reports a fault, and so does [`Device::sync`].
    #[track_caller]
    fn cast_to(&self, dtype: DType) {
        copy::cast_all(self, dtype);
    }

    /// A table of the parameters and buffers, with their ties and their totals.
    #[must_use]
    fn summary(&self) -> String {
        summary::describe(&stored_values(self))
    }
}

impl<M: Module + ?Sized> ModuleExt for M {}
