//! Faults that only the device can find, such as an index out of range.
//!
//! Waiting for each verdict would stall the host. So an array carries the open questions of all
//! that it was computed from, and a read settles them. An optimizer step cannot wait either: its
//! kernels take the evidence as an input, and leave the weights alone if a check failed.

use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::{Array, Device, Waiting, pending};
use crate::ir::{DType, Dims, Func, Reducer, Scalar};
use crate::{Error, Result};

/// The evidence of a check that found nothing. Any other value is the one at fault.
const NO_OFFENDER: i64 = i64::MIN;

/// Whether some values are fit for an op.
pub(super) struct Check {
    evidence: Array,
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
        let check = self.clone();
        self.evidence.download(move |evidence| _ = check.decide(evidence));
    }

    pub fn verdict(&self) -> Option<&Result<()>> {
        self.verdict.get()
    }

    pub async fn settle(&self, waiting: Waiting) -> Result<()> {
        match self.verdict() {
            Some(verdict) => verdict.clone(),
            None => self.decide(self.evidence.fetch(waiting).await),
        }
    }

    fn decide(&self, evidence: Result<Vec<i64>>) -> Result<()> {
        let (op, location) = (self.op, || self.location.to_string());
        let judge = || match (evidence?[0], self.objection) {
            (NO_OFFENDER, _) => Ok(()),
            (index, Objection::OutOfRange { size }) => {
                Err(Error::IndexOutOfRange { op, location: location(), index, size })
            }
            (_, Objection::Invalid { reason }) => {
                Err(Error::InvalidValue { op, location: location(), reason })
            }
        };
        self.verdict.get_or_init(judge).clone()
    }
}

/// An optimizer step that was skipped if one of its checks failed, or if it met `fault`.
struct Step {
    /// Greater for later steps.
    order: u64,
    checks: SmallVec<[Arc<Check>; 1]>,
    fault: Option<Error>,
    reports: Reports,
}

/// The order of one optimizer's newest step that has been reported as skipped. That report stands
/// for its earlier steps too, so the number of reports does not depend on when verdicts arrive.
#[derive(Clone, Default)]
pub(crate) struct Reports(Arc<AtomicU64>);

trait Question {
    /// `None` while it is open.
    fn answer(&self) -> Option<Result<(), &Error>>;
}

impl Question for Check {
    fn answer(&self) -> Option<Result<(), &Error>> {
        self.verdict.get().map(|verdict| verdict.as_ref().copied())
    }
}

impl Question for Step {
    fn answer(&self) -> Option<Result<(), &Error>> {
        if self.order <= self.reports.0.load(Ordering::Relaxed) {
            return Some(Ok(()));
        }
        let answers = || self.checks.iter().map(|check| check.answer());
        match self.fault.as_ref().or_else(|| answers().find_map(|answer| answer?.err())) {
            Some(cause) => Some(Err(cause)),
            None => answers().all(|answer| answer.is_some()).then_some(Ok(())),
        }
    }
}

/// The checks that an array depends on, and the steps behind it that may have been skipped.
#[derive(Clone, Default)]
pub(crate) struct Doubts(Option<Arc<Questions>>);

#[derive(Default)]
struct Questions {
    checks: SmallVec<[Arc<Check>; 1]>,
    steps: SmallVec<[Arc<Step>; 1]>,
}

impl Doubts {
    pub fn merge<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sets: SmallVec<[_; 4]> =
            all.into_iter().filter_map(|doubts| doubts.0.as_ref()).collect();
        sets.dedup_by(|a, b| Arc::ptr_eq(a, b));
        if sets.len() <= 1 {
            return Self(sets.pop().cloned());
        }
        // The newest skipped step is the one to keep: an older one may be reported by a value that
        // was computed before it.
        let mut steps: SmallVec<[_; 8]> = sets.iter().flat_map(|set| &set.steps).collect();
        steps.sort_unstable_by_key(|step| std::cmp::Reverse(step.order));
        Self::of(Questions {
            checks: still_relevant(sets.iter().flat_map(|set| &set.checks)),
            steps: still_relevant(steps.into_iter()),
        })
    }

    fn of(questions: Questions) -> Self {
        Self(
            (!questions.checks.is_empty() || !questions.steps.is_empty())
                .then(|| Arc::new(questions)),
        )
    }

    fn checks(&self) -> &[Arc<Check>] {
        self.0.as_ref().map_or(&[], |questions| &questions.checks)
    }

    fn steps(&self) -> &[Arc<Step>] {
        self.0.as_ref().map_or(&[], |questions| &questions.steps)
    }

    /// Gets every verdict, and returns the first fault of the values themselves.
    pub(super) async fn settle(&self, waiting: Waiting) -> Result<()> {
        for check in self.checks() {
            check.settle(waiting).await?;
        }
        for step in self.steps() {
            for check in &step.checks {
                _ = check.settle(waiting).await;
            }
        }
        Ok(())
    }

    /// Why a step behind these settled values was skipped, unless that has been reported.
    pub fn skipped_step(&self) -> Option<Error> {
        let cause = self.steps().iter().find_map(|step| step.answer()?.err())?;
        Some(Error::StepSkipped { cause: Arc::new(cause.clone()) })
    }

    pub(super) fn report_skipped_step(&self) -> Result<()> {
        let skipped = self.skipped_step();
        for step in self.steps().iter().filter(|step| matches!(step.answer(), Some(Err(_)))) {
            step.reports.0.fetch_max(step.order, Ordering::Relaxed);
        }
        skipped.map_or(Ok(()), Err)
    }
}

/// The open questions and the first bad answer, each once.
fn still_relevant<'a, Q: Question + 'a>(
    all: impl Iterator<Item = &'a Arc<Q>>,
) -> SmallVec<[Arc<Q>; 1]> {
    let mut seen = rustc_hash::FxHashSet::default();
    let mut has_failure = false;
    let relevant =
        all.filter(|&question| seen.insert(Arc::as_ptr(question))).filter(
            |question| match question.answer() {
                None => true,
                Some(Ok(())) => false,
                Some(Err(_)) => !std::mem::replace(&mut has_failure, true),
            },
        );
    relevant.cloned().collect()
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
        indices.doubted(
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
        self.clone().doubted(evidence, Objection::Invalid { reason }, op, location)
    }

    fn fold_all(&self, reducer: Reducer) -> Self {
        self.reduce(reducer, &(0..self.shape().len()).collect::<Dims>()).reshape(&[])
    }

    fn doubted(
        self,
        evidence: Self,
        objection: Objection,
        op: &'static str,
        location: &'static Location,
    ) -> Self {
        let evidence = evidence.with_doubts(Doubts::default());
        let check = Arc::new(Check { evidence, op, location, objection, verdict: OnceLock::new() });
        pending::attach(&check, &check.evidence);
        let own = Doubts::of(Questions { checks: [check].into(), ..Default::default() });
        let doubts = Doubts::merge([&self.doubts, &own]);
        self.with_doubts(doubts)
    }
}

/// Lets an optimizer step depend on the checks behind its gradients, without waiting for them.
pub(crate) struct Guard(SmallVec<[Arc<Check>; 1]>);

impl Guard {
    pub fn new<'a>(gradients: impl Iterator<Item = &'a Array>) -> Self {
        Self(still_relevant(gradients.flat_map(|gradient| gradient.doubts.checks())))
    }

    /// A rank-0 bool on `device`: whether every check passed.
    pub fn passed(&self, device: &Device) -> Array {
        let unchecked = Array::constant(Scalar::Int(1), DType::Bool, &[], device);
        self.0.iter().fold(unchecked, |so_far, check| {
            let [passed] =
                Array::map([&so_far, &check.evidence.to_device(device)], |[so_far, evidence]| {
                    [so_far * evidence.is(Func::Eq, NO_OFFENDER)]
                });
            passed
        })
    }

    /// What the weights carry after the step, so that a read reports it if it was skipped.
    pub fn into_notice(self, fault: Option<Error>, reports: &Reports) -> Doubts {
        if self.0.is_empty() && fault.is_none() {
            return Doubts::default();
        }
        static NEXT_ORDER: AtomicU64 = AtomicU64::new(1);
        let order = NEXT_ORDER.fetch_add(1, Ordering::Relaxed);
        let step = Arc::new(Step { order, checks: self.0, fault, reports: reports.clone() });
        Doubts::of(Questions { steps: [step].into(), ..Default::default() })
    }
}
