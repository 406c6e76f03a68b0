//! Finding where a NaN or an infinity first arose.
//!
//! Each float that a job makes gets a grade on the device. The host then follows the bad grades back.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::array::Storage;
use super::pending::Job;
use super::scoped::{borrowed, scoped};
use super::{Array, Site, Waiting};
use crate::ir::{DType, Func, Reducer};
use crate::{Error, Result};

/// Grades are read once this many wait, since each takes a buffer.
const MAX_UNREAD: usize = 1024;

/// The grade of an array is that of its worst element.
const FINITE: i32 = 0;
const INFINITE: i32 = 1;
const NAN: i32 = 2;

/// Runs `body`, and returns an error if a NaN or an infinity arises in it, on this thread.
///
/// The error names the first op at fault and your line, and whether it was in a backward pass.
/// An infinity that you supply, such as a mask's, is no anomaly; a NaN is, once an op passes it on.
/// Nor does a value count that an op discards before it returns.
///
/// It adds a kernel to each op and waits for the results, so use it to debug, around one step.
///
/// ```
/// use tapegrad::autograd::detect_anomalies;
/// use tapegrad::prelude::*;
///
/// let x = Tensor::zeros([3], &Device::auto()?).requires_grad();
/// let error = detect_anomalies(|| x.sqrt().sum(..).backward()).unwrap_err();
/// assert!(error.to_string().starts_with("the backward pass of sqrt at "));
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn detect_anomalies<R>(body: impl FnOnce() -> R) -> Result<R> {
    let watch = Watch {
        scope: Site::of("an op in detect_anomalies"),
        values: Vec::new(),
        numbers: FxHashMap::default(),
        unread: Vec::new(),
        fault: None,
    };
    let (result, watch) = scoped(&WATCH, Some(watch), || (body(), WATCH.take()));
    // The reads record jobs too, which are no business of an enclosing scope.
    scoped(&WATCH, None, || watch.map_or(Ok(()), Watch::verdict)).map(|()| result)
}

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
}

struct Watch {
    /// Stands for a job that has no site.
    scope: Site,
    values: Vec<Value>,
    /// Each result's place among the values, by its storage's address, which the weak handle keeps.
    numbers: FxHashMap<usize, (usize, Weak<Storage>)>,
    unread: Vec<(usize, Array)>,
    fault: Option<Error>,
}

struct Value {
    grade: i32,
    /// `None` for what a job was given from outside.
    site: Option<Site>,
    inputs: SmallVec<[usize; 2]>,
    /// Whether only ops of the same call have read it. It is unknown while none has.
    is_internal: Option<bool>,
}

pub(super) fn note(job: &Job, results: &[Array]) {
    if !job.manner.is_replay {
        // Grading may flush, and a flush may take an input that only its job holds.
        borrowed(&WATCH, |watch| watch.add(&job.inputs.clone(), results));
    }
}

impl Watch {
    fn add(&mut self, inputs: &[Array], results: &[Array]) {
        let (site, is_float) =
            (Site::current().unwrap_or(self.scope), |array: &&Array| array.dtype().is_float());
        let inputs: SmallVec<_> =
            inputs.iter().filter(is_float).map(|input| self.read_at(site, input)).collect();
        for result in results.iter().filter(is_float) {
            let number = self.grade(result, Some(site), inputs.clone());
            self.numbers.insert(result.address(), (number, Arc::downgrade(&result.storage)));
        }
        if self.unread.len() >= MAX_UNREAD {
            self.read_grades();
        }
    }

    fn read_at(&mut self, site: Site, input: &Array) -> usize {
        let Some(&(number, _)) = self.numbers.get(&input.address()) else {
            return self.grade(&input.view(input.layout.compact()), None, SmallVec::new());
        };
        let value = &mut self.values[number];
        let is_same_call = value.site.is_some_and(|own| own.location == site.location);
        value.is_internal = Some(is_same_call && value.is_internal != Some(false));
        number
    }

    fn grade(&mut self, array: &Array, site: Option<Site>, inputs: SmallVec<[usize; 2]>) -> usize {
        let number = self.values.len();
        let grade = match array.as_constant().map(|value| value.to_f64()) {
            Some(value) if value.is_nan() => NAN,
            Some(value) if value.is_infinite() => INFINITE,
            Some(_) => FINITE,
            None => {
                self.unread.push((number, graded(array)));
                FINITE
            }
        };
        self.values.push(Value { grade, site, inputs, is_internal: None });
        number
    }

    fn read_grades(&mut self) {
        let unread = std::mem::take(&mut self.unread);
        for run in unread.chunk_by(|a, b| a.1.device() == b.1.device()) {
            let grades = Array::concatenate(&Vec::from_iter(run.iter().map(|(_, grade)| grade)), 0);
            match pollster::block_on(grades.fetch::<i32>(Waiting::Block)) {
                Ok(grades) => (run.iter().zip(grades))
                    .for_each(|(&(number, _), grade)| self.values[number].grade = grade),
                Err(fault) => _ = self.fault.get_or_insert(fault),
            }
        }
    }

    fn verdict(mut self) -> Result<()> {
        self.read_grades();
        self.fault.map_or(Ok(()), Err)?;
        let mut origins: Vec<Option<(Site, &'static str)>> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            let origin = value.site.filter(|_| value.grade != FINITE).and_then(|site| {
                let grades = || value.inputs.iter().map(|&input| self.values[input].grade);
                let mut alike =
                    value.inputs.iter().zip(grades()).filter(|own| own.1 == value.grade);
                let inherited = alike.find_map(|(&input, _)| origins[input]);
                inherited.or(cause(value.grade, grades()).map(|cause| (site, cause)))
            });
            if let Some((site, cause)) = origin.filter(|_| value.is_internal != Some(true)) {
                let (Site { op, is_backward, .. }, location) = (site, site.location.to_string());
                return Err(Error::Anomaly { op, location, is_backward, cause });
            }
            origins.push(origin);
        }
        Ok(())
    }
}

/// What an op did to get a result of `grade` from these inputs, unless it passed an infinity on.
fn cause(grade: i32, mut inputs: impl Iterator<Item = i32>) -> Option<&'static str> {
    if grade == INFINITE {
        return inputs.all(|input| input != INFINITE).then_some("made an infinity");
    }
    Some(match inputs.max() {
        Some(NAN) => "was given NaN, from data or from before detect_anomalies",
        Some(INFINITE) => "made NaN from an infinity",
        _ => "made NaN from finite values",
    })
}

/// The grade of `array`, as i32 of shape `[1]`.
fn graded(array: &Array) -> Array {
    let [grades] = Array::map([&array.widened()], |[x]| {
        let is_infinite = x.apply(Func::Abs).is(Func::Eq, f64::INFINITY).cast(DType::I32);
        [x.with(Func::Ne, x).select(is_infinite.literal(i64::from(NAN)), is_infinite)]
    });
    grades.fold_all(Reducer::Max).reshape(&[1])
}
