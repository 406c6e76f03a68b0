//! Checks of values that run on the device. Each leaves its status in an array of one number.

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use super::{Array, DeferredChecks, Location, Waiting, pending};
use crate::ir::{DType, Dims, Func, Layout, Reducer};
use crate::{Error, Result};

/// The status of a check that passed. Any other status is the offending value.
const PASSED: i64 = i64::MIN;

/// Whether some values are valid for an op.
pub(super) struct Check {
    status: Array,
    state: Arc<State>,
}

/// Kept apart from the status array, since a callback that the device holds must not hold the device.
struct State {
    op: &'static str,
    location: Location,
    failure: Failure,
    result: OnceLock<Result<()>>,
}

enum Failure {
    OutOfRange {
        size: usize,
    },
    Invalid {
        reason: &'static str,
    },
    /// The status is a row-major position in `shape`, whose last axis runs along one matrix's tests.
    BadMatrix {
        reason: &'static str,
        shape: Dims,
    },
}

impl Check {
    /// Downloads the result without waiting, so that the checks of a long loop do not pile up.
    pub fn fetch_in_background(self: &Arc<Self>) {
        let state = self.state.clone();
        self.status.download(move |status| _ = state.finish(status));
    }

    /// `so_far` and whether this check passed, as a rank-0 bool, without waiting for the result.
    pub fn and_passed(&self, so_far: &Array) -> Array {
        let inputs = [so_far, &self.status.to_device(so_far.device())];
        let [passed] =
            Array::map(inputs, |[so_far, status]| [so_far * status.is(Func::Eq, PASSED)]);
        passed
    }

    pub fn known_result(&self) -> Option<&Result<()>> {
        self.state.result.get()
    }

    pub async fn resolve(&self, waiting: Waiting) -> Result<()> {
        match self.known_result() {
            Some(result) => result.clone(),
            None => match self.status.fetch(waiting).await {
                // That says nothing of the values, so it must not be remembered.
                Err(Error::Interrupted) => Err(Error::Interrupted),
                status => self.state.finish(status),
            },
        }
    }
}

impl State {
    fn finish(&self, status: Result<Vec<i64>>) -> Result<()> {
        let (op, location) = (self.op, || self.location.to_string());
        let interpret = || match (status?[0], &self.failure) {
            (PASSED, _) => Ok(()),
            (index, &Failure::OutOfRange { size }) => {
                Err(Error::IndexOutOfRange { op, location: location(), index, size })
            }
            (position, Failure::BadMatrix { reason, shape }) => {
                let reason = format!("{} {reason}", matrix_at(position as usize, shape));
                Err(Error::InvalidValue { op, location: location(), reason })
            }
            (_, &Failure::Invalid { reason }) => {
                Err(Error::InvalidValue { op, location: location(), reason: reason.into() })
            }
        };
        self.result.get_or_init(interpret).clone()
    }
}

fn matrix_at(position: usize, shape: &[usize]) -> String {
    let (strides, batch) = (Layout::dense(shape).strides, &shape[..shape.len() - 1]);
    let place = Vec::from_iter(
        batch.iter().zip(strides).map(|(size, stride)| position / stride as usize % size),
    );
    if place.is_empty() { "the matrix".into() } else { format!("matrix {place:?} of the batch") }
}

impl Array {
    /// These integers as i32 indices below `size`. One out of range becomes 0, so that kernels stay
    /// in bounds, and faults all that is computed from the result. Those from `lowest` to −1 count
    /// from the end.
    pub fn checked_indices(
        &self,
        (lowest, size): (i64, usize),
        op: &'static str,
        location: Location,
    ) -> Self {
        let indices = self.within((lowest, size), op, location);
        self.share_sorts_with(&indices, (lowest, size));
        indices
    }

    fn within(&self, (lowest, size): (i64, usize), op: &'static str, location: Location) -> Self {
        let fits = |range: RangeInclusive<i64>| *range.start() >= 0 && *range.end() < size as i64;
        if self.count() == 0 || self.known_range().is_some_and(fits) {
            return self.cast(DType::I32);
        }
        let [lowest, end] = [lowest, size as i64]
            .map(|bound| Self::constant(bound.into(), DType::I64, &[], self.device()));
        let [indices, offenders] = Self::map([self, &lowest, &end], |[index, lowest, end]| {
            let index = index.cast(DType::I64);
            let in_range = lowest.with(Func::Le, index) * index.with(Func::Lt, end);
            let from_start = index.is(Func::Lt, 0).select(index + end, index);
            let offender = index.with(Func::Maximum, index.literal(PASSED + 1));
            [
                in_range.select(from_start, index.literal(0)).cast(DType::I32),
                in_range.select(index.literal(PASSED), offender),
            ]
        });
        let (status, failure) = (offenders.fold_all(Reducer::Max), Failure::OutOfRange { size });
        indices.with_check(status, State { op, location, failure, result: OnceLock::new() })
    }

    /// These bools, with a fault for all that is computed from them unless each one is true.
    pub fn verified(&self, reason: &'static str, op: &'static str, location: Location) -> Self {
        if self.count() == 0 {
            return self.clone();
        }
        let [status] = Self::map([&self.fold_all(Reducer::Min)], |[all_hold]| {
            let status = all_hold.cast(DType::I64);
            [all_hold.select(status.literal(PASSED), status)]
        });
        let failure = Failure::Invalid { reason };
        self.clone().with_check(status, State { op, location, failure, result: OnceLock::new() })
    }

    /// [`Self::verified`], for a row of bools about each matrix of a batch. The fault names the first bad matrix.
    pub fn verified_by_matrix(
        &self,
        reason: &'static str,
        op: &'static str,
        location: Location,
    ) -> Self {
        if self.count() == 0 {
            return self.clone();
        }
        let positions = Self::positions(self.count() as i32, self.device()).reshape(self.shape());
        let [bad] = Self::map([self, &positions], |[holds, at]| {
            [holds.select(at.literal(i64::from(i32::MAX)), at)]
        });
        let [status] = Self::map([&bad.fold_all(Reducer::Min)], |[first]| {
            let status = first.cast(DType::I64);
            [first.is(Func::Eq, i64::from(i32::MAX)).select(status.literal(PASSED), status)]
        });
        let failure = Failure::BadMatrix { reason, shape: self.shape().into() };
        self.clone().with_check(status, State { op, location, failure, result: OnceLock::new() })
    }

    pub fn fold_all(&self, reducer: Reducer) -> Self {
        self.reduce(reducer, &(0..self.shape().len()).collect::<Dims>()).reshape(&[])
    }

    fn with_check(self, status: Self, state: State) -> Self {
        let status = status.with_checks(DeferredChecks::default());
        let check = Arc::new(Check { status, state: Arc::new(state) });
        pending::attach(&check, &check.status);
        let checks = DeferredChecks::merge([&self.checks, &DeferredChecks::about(check)]);
        self.with_checks(checks)
    }
}
