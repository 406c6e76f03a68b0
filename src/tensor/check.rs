//! Checks of values that run on the device. Each leaves its evidence in an array of one number.

use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::{Arc, OnceLock};

use super::{Array, DeferredChecks, Waiting, pending};
use crate::ir::{DType, Dims, Func, Reducer};
use crate::{Error, Result};

/// The evidence of a check that found nothing. Any other value is the one at fault.
const NO_OFFENDER: i64 = i64::MIN;

/// Whether some values are fit for an op.
pub(super) struct Check {
    evidence: Array,
    case: Arc<Case>,
}

/// Apart from the evidence, since a callback that the device holds must not hold the device.
struct Case {
    op: &'static str,
    location: &'static Location<'static>,
    objection: Objection,
    verdict: OnceLock<Result<()>>,
}

#[derive(Clone, Copy)]
enum Objection {
    OutOfRange { size: usize },
    Invalid { reason: &'static str },
}

impl Check {
    /// Has the verdict arrive by itself, so that the checks of a long loop do not pile up.
    pub fn watch(self: &Arc<Self>) {
        let case = self.case.clone();
        self.evidence.download(move |evidence| _ = case.decide(evidence));
    }

    /// `so_far` and whether this check passed, as a rank-0 bool, without waiting for the verdict.
    pub fn and_passed(&self, so_far: &Array) -> Array {
        let evidence = self.evidence.to_device(so_far.device());
        let [passed] = Array::map([so_far, &evidence], |[so_far, evidence]| {
            [so_far * evidence.is(Func::Eq, NO_OFFENDER)]
        });
        passed
    }

    pub fn verdict(&self) -> Option<&Result<()>> {
        self.case.verdict.get()
    }

    pub async fn settle(&self, waiting: Waiting) -> Result<()> {
        match self.verdict() {
            Some(verdict) => verdict.clone(),
            None => self.case.decide(self.evidence.fetch(waiting).await),
        }
    }
}

impl Case {
    fn decide(&self, evidence: Result<Vec<i64>>) -> Result<()> {
        let (op, location) = (self.op, || self.location.to_string());
        let judge = || match (evidence?[0], self.objection) {
            (NO_OFFENDER, _) => Ok(()),
            (index, Objection::OutOfRange { size }) => {
                Err(Error::IndexOutOfRange { op, location: location(), index, size })
            }
            (_, Objection::Invalid { reason }) => {
                Err(Error::InvalidValue { op, location: location(), reason: reason.into() })
            }
        };
        self.verdict.get_or_init(judge).clone()
    }
}

impl Array {
    /// These integers as i32 indices below `size`. One out of range becomes 0, so that kernels stay
    /// in bounds, and faults all that is computed from the result. Those from `lowest` to −1 count
    /// from the end.
    pub fn checked_indices(
        &self,
        (lowest, size): (i64, usize),
        op: &'static str,
        location: &'static Location,
    ) -> Self {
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
            let offender = index.with(Func::Maximum, index.literal(NO_OFFENDER + 1));
            [
                in_range.select(from_start, index.literal(0)).cast(DType::I32),
                in_range.select(index.literal(NO_OFFENDER), offender),
            ]
        });
        indices.with_check(
            offenders.fold_all(Reducer::Max),
            Objection::OutOfRange { size },
            op,
            location,
        )
    }

    /// These bools, with a fault for all that is computed from them unless each one is true.
    pub fn verified(
        &self,
        reason: &'static str,
        op: &'static str,
        location: &'static Location,
    ) -> Self {
        if self.count() == 0 {
            return self.clone();
        }
        let [evidence] = Self::map([&self.fold_all(Reducer::Min)], |[all_hold]| {
            let evidence = all_hold.cast(DType::I64);
            [all_hold.select(evidence.literal(NO_OFFENDER), evidence)]
        });
        self.clone().with_check(evidence, Objection::Invalid { reason }, op, location)
    }

    pub fn fold_all(&self, reducer: Reducer) -> Self {
        self.reduce(reducer, &(0..self.shape().len()).collect::<Dims>()).reshape(&[])
    }

    fn with_check(
        self,
        evidence: Self,
        objection: Objection,
        op: &'static str,
        location: &'static Location,
    ) -> Self {
        let evidence = evidence.with_checks(DeferredChecks::default());
        let case = Arc::new(Case { op, location, objection, verdict: OnceLock::new() });
        let check = Arc::new(Check { evidence, case });
        pending::attach(&check, &check.evidence);
        let checks = DeferredChecks::merge([&self.checks, &DeferredChecks::about(check)]);
        self.with_checks(checks)
    }
}
