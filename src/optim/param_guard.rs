//! Moving parameters to the points that a line search tries, and back.

use crate::module::{Locks, snapshot};
use crate::tensor::{Array, Replacement, Site};
use crate::warning::warn;
use crate::{Param, Result, Tensor};

/// When this drops, however that comes about, the parameters return to the last accepted point.
pub(super) struct ParamGuard {
    pub site: Site,
    params: Vec<Param>,
    pub accepted: Vec<Array>,
    latest: Vec<Array>,
    has_overwritten: bool,
}

impl ParamGuard {
    pub fn begin(site: Site, params: &[Param]) -> Self {
        let (latest, params) = (snapshot(params), params.to_vec());
        Self { site, params, accepted: latest.clone(), latest, has_overwritten: false }
    }

    /// `position` has all the values, one parameter after another.
    pub fn move_to(&mut self, position: &Tensor) {
        self.install(self.parts_of(position));
    }

    pub fn accept(&mut self, position: &Tensor) -> Result<()> {
        let parts = self.parts_of(position);
        Replacement { old: &[], new: &Vec::from_iter(&parts) }.run()?;
        self.accepted = parts.clone();
        self.install(parts);
        Ok(())
    }

    fn parts_of(&self, position: &Tensor) -> Vec<Array> {
        let sizes = Vec::from_iter(self.accepted.iter().map(Array::real_count));
        let shaped = |(part, like): (Tensor, &Array)| {
            part.restored_from_reals(like.dtype(), like.shape())
                .values(self.site.op)
                .cast(like.dtype())
        };
        position.split_with_sizes(sizes, 0).into_iter().zip(&self.accepted).map(shaped).collect()
    }

    fn install(&mut self, values: Vec<Array>) {
        let mut locks = Locks::of(&self.params);
        for ((param, latest), value) in self.params.iter().zip(&self.latest).zip(&values) {
            self.has_overwritten |= !locks.array(param).shares_storage_with(latest);
            locks.replace(param, value.clone());
        }
        self.latest = values;
    }
}

impl Drop for ParamGuard {
    fn drop(&mut self) {
        let accepted = std::mem::take(&mut self.accepted);
        self.install(accepted);
        if self.has_overwritten {
            warn(format_args!(
                "{} overwrites the changes that others made to its parameters meanwhile",
                self.site
            ));
        }
    }
}
