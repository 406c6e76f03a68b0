//! Faults that only the device can find, such as an index out of range.
//!
//! Waiting for each verdict would stall the host. So an array carries the open questions of all
//! that it was computed from, and a read settles them. An optimizer step cannot wait either: its
//! kernels take the evidence as an input, and leave the weights alone if a check failed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::check::Check;
use super::{Array, Device, Waiting};
use crate::ir::{DType, Scalar};
use crate::{Error, Result};

/// A change of weights that was skipped if one of its checks failed, or if it met `fault`.
struct Step {
    /// `None` for an optimizer's step.
    op: Option<&'static str>,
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
        self.verdict().map(|verdict| verdict.as_ref().copied())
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
pub(crate) struct DeferredChecks(Option<Arc<Questions>>);

#[derive(Default)]
struct Questions {
    checks: SmallVec<[Arc<Check>; 1]>,
    steps: SmallVec<[Arc<Step>; 1]>,
}

impl DeferredChecks {
    pub fn merge<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sets = SmallVec::<[&Arc<Questions>; 4]>::new();
        for set in all.into_iter().filter_map(|checks| checks.0.as_ref()) {
            if !sets.last().is_some_and(|last| Arc::ptr_eq(last, set)) {
                sets.push(set);
            }
        }
        if sets.len() <= 1 {
            return Self(sets.pop().cloned());
        }
        Self::still_open_among(&sets)
    }

    /// These and `notice`, for weights. It drops what has been answered even if there is no notice, since
    /// every op on them would merge that for the rest of the run.
    pub fn and_notice(&self, notice: &Self) -> Self {
        let Some(own) = &self.0 else { return notice.clone() };
        Self::still_open_among(&SmallVec::<[_; 2]>::from_iter([own].into_iter().chain(&notice.0)))
    }

    fn still_open_among(sets: &[&Arc<Questions>]) -> Self {
        // The newest skipped step is the one to keep: an older one may be reported by a value that
        // was computed before it.
        let mut steps: SmallVec<[_; 8]> = sets.iter().flat_map(|set| &set.steps).collect();
        steps.sort_unstable_by_key(|step| std::cmp::Reverse(step.order));
        Self::of(Questions {
            checks: still_relevant(sets.iter().flat_map(|set| &set.checks)),
            steps: still_relevant(steps.into_iter()),
        })
    }

    pub(super) fn about(check: Arc<Check>) -> Self {
        Self::of(Questions { checks: [check].into(), ..Default::default() })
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
        self.steps().iter().find_map(|step| {
            let cause = Arc::new(step.answer()?.err()?.clone());
            Some(match step.op {
                Some(op) => Error::ChangeSkipped { op, cause },
                None => Error::StepSkipped { cause },
            })
        })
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

/// Lets an optimizer step depend on the checks behind its gradients, without waiting for them.
#[derive(Default)]
pub(crate) struct Guard(SmallVec<[Arc<Check>; 1]>);

impl Guard {
    pub fn new<'a>(gradients: impl Iterator<Item = &'a Array>) -> Self {
        Self(still_relevant(gradients.flat_map(|gradient| gradient.checks.checks())))
    }

    pub fn has_checks(&self) -> bool {
        !self.0.is_empty()
    }

    /// A rank-0 bool on `device`: whether every check passed.
    pub fn passed(&self, device: &Device) -> Array {
        let unchecked = Array::constant(Scalar::Int(1), DType::Bool, &[], device);
        self.0.iter().fold(unchecked, |so_far, check| check.and_passed(&so_far))
    }

    /// What the weights carry after `op` or a step, so that a read reports it if it was skipped.
    pub fn notice(
        &self,
        op: Option<&'static str>,
        fault: Option<Error>,
        reports: &Reports,
    ) -> DeferredChecks {
        if self.0.is_empty() && fault.is_none() {
            return DeferredChecks::default();
        }
        static NEXT_ORDER: AtomicU64 = AtomicU64::new(1);
        let order = NEXT_ORDER.fetch_add(1, Ordering::Relaxed);
        let step =
            Arc::new(Step { op, order, checks: self.0.clone(), fault, reports: reports.clone() });
        DeferredChecks::of(Questions { steps: [step].into(), ..Default::default() })
    }
}
