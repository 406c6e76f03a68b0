//! Finding where a NaN or an infinity first arose.
//!
//! Each float that a job makes gets a severity on the device: finite, infinite or NaN. The host then
//! traces the bad ones back to their origin.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::array::Storage;
use super::pending::Job;
use super::{Array, Scope, Site, Waiting};
use crate::error::block_on;
use crate::ir::{DType, Func, Kernel, Reducer};
use crate::{Error, Result};

/// Severities are read once this many wait, since each takes a buffer.
const MAX_UNREAD: usize = 1024;

/// The severity of an array is that of its worst element.
const FINITE: i64 = 0;
const INFINITE: i64 = 1;
/// Infinite at a position where the inputs of its map are finite.
const NEWLY_INFINITE: i64 = 2;
const NAN: i64 = 3;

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
    let site = Site::of("an op in detect_anomalies");
    let (values, numbers, unread) = Default::default();
    let scope = Scope::enter(Detector { site, values, numbers, unread, fault: None });
    let result = body();
    // The report records jobs too. While this detector is borrowed, no enclosing one sees them.
    scope.state().report().map(|()| result)
}

pub(super) fn is_detecting() -> bool {
    Scope::<Detector>::with_innermost(|_| ()).is_some()
}

struct Detector {
    /// The site to blame for a job that has none.
    site: Site,
    values: Vec<Value>,
    /// Each result's place among the values, by its storage's address, which the weak handle keeps.
    numbers: FxHashMap<usize, (usize, Weak<Storage>)>,
    unread: Vec<(usize, Array)>,
    fault: Option<Error>,
}

struct Value {
    severity: i64,
    /// `None` for what a job was given from outside.
    site: Option<Site>,
    inputs: SmallVec<[usize; 2]>,
    /// Whether only ops of the same call have read it. It is unknown while none has.
    is_internal: Option<bool>,
}

pub(super) fn note(job: &Job, results: &[Array]) {
    if !job.options.is_replay {
        let is_pointwise = matches!(&job.kernel, Kernel::Map(program) if program.tables.is_empty());
        // Measuring may flush, and a flush may take an input that only its job holds.
        Scope::with_innermost(|detector: &mut Detector| {
            detector.add(&job.inputs.clone(), results, is_pointwise)
        });
    }
}

impl Array {
    /// Says that the running op has made this, and that nobody will see it.
    pub fn note_discarded(&self) {
        Scope::with_innermost(|detector: &mut Detector| {
            self.each_part().for_each(|part| _ = detector.read_result(&part))
        });
    }
}

impl Detector {
    fn site(&self) -> Site {
        Site::current().unwrap_or(self.site)
    }

    fn add(&mut self, inputs: &[Array], results: &[Array], is_pointwise: bool) {
        let is_float = |array: &&Array| array.dtype().is_float();
        let floats = Vec::from_iter(inputs.iter().filter(is_float));
        let inputs: SmallVec<_> = floats.iter().map(|input| self.read(input)).collect();
        for result in results.iter().filter(is_float) {
            let number = self.measure(result, is_pointwise.then_some(&floats));
            self.values[number].site = Some(self.site());
            self.values[number].inputs = inputs.clone();
            self.numbers.insert(result.address(), (number, Arc::downgrade(&result.storage)));
        }
        if self.unread.len() >= MAX_UNREAD {
            self.read_severities();
        }
    }

    fn read(&mut self, input: &Array) -> usize {
        let known = self.read_result(input);
        known.unwrap_or_else(|| self.measure(&input.view(input.layout.compact()), None))
    }

    /// Notes that the running op reads `array`, if that is a result of this scope.
    fn read_result(&mut self, array: &Array) -> Option<usize> {
        let (site, &(number, _)) = (self.site(), self.numbers.get(&array.address())?);
        let value = &mut self.values[number];
        let is_same_call = value.site.is_some_and(|own| own.location == site.location);
        value.is_internal = Some(is_same_call && value.is_internal != Some(false));
        Some(number)
    }

    fn measure(&mut self, array: &Array, pointwise_inputs: Option<&[&Array]>) -> usize {
        let number = self.values.len();
        let severity = match array.as_constant().map(|value| value.to_f64()) {
            Some(value) if value.is_nan() => NAN,
            Some(value) if value.is_infinite() => INFINITE,
            Some(_) => FINITE,
            None => {
                self.unread.push((number, severity_of(array, pointwise_inputs)));
                FINITE
            }
        };
        let value = Value { severity, site: None, inputs: SmallVec::new(), is_internal: None };
        self.values.push(value);
        number
    }

    fn read_severities(&mut self) {
        let unread = std::mem::take(&mut self.unread);
        for run in unread.chunk_by(|a, b| a.1.device() == b.1.device()) {
            let parts = Vec::from_iter(run.iter().map(|(_, severity)| severity));
            let all = Array::concatenate(&parts, 0);
            match block_on(
                "detect_anomalies",
                "run it on the CPU",
                all.fetch::<i32>(Waiting::Block),
            ) {
                Ok(severities) => {
                    for (&(number, _), severity) in run.iter().zip(severities) {
                        self.values[number].severity = severity.into();
                    }
                }
                Err(fault) => _ = self.fault.get_or_insert(fault),
            }
        }
    }

    fn report(&mut self) -> Result<()> {
        self.read_severities();
        self.fault.take().map_or(Ok(()), Err)?;
        let mut origins: Vec<Option<(Site, &'static str)>> = Vec::with_capacity(self.values.len());
        for value in &self.values {
            let origin = value.site.filter(|_| value.severity != FINITE).and_then(|site| {
                let severities = || value.inputs.iter().map(|&input| self.values[input].severity);
                let is_alike = |severity: i64| (severity == NAN) == (value.severity == NAN);
                let mut alike = value.inputs.iter().zip(severities()).filter(|own| is_alike(own.1));
                let inherited = alike.find_map(|(&input, _)| origins[input]);
                inherited.or(cause(value.severity, severities()).map(|cause| (site, cause)))
            });
            if let Some((site, cause)) = origin.filter(|_| value.is_internal != Some(true)) {
                let (Site { op, is_backward, .. }, location) = (site, site.location.to_string());
                return Err(Error::Anomaly { op, location, is_backward, cause: cause.into() });
            }
            origins.push(origin);
        }
        Ok(())
    }
}

/// What an op did to get a result of `severity` from these inputs, unless it passed an infinity on.
fn cause(severity: i64, mut inputs: impl Iterator<Item = i64>) -> Option<&'static str> {
    if severity != NAN {
        let is_new =
            severity == NEWLY_INFINITE || inputs.all(|input| [FINITE, NAN].contains(&input));
        return is_new.then_some("made an infinity");
    }
    Some(match inputs.max().unwrap_or(FINITE) {
        NAN => "was given NaN, from data or from before detect_anomalies",
        FINITE => "made NaN from finite values",
        _ => "made NaN from an infinity",
    })
}

/// The severity of `array`, as i32 of shape `[1]`.
fn severity_of(array: &Array, pointwise_inputs: Option<&[&Array]>) -> Array {
    let constant =
        |severity: i64| Array::constant(severity.into(), DType::I32, &[], array.device());
    let mut of_infinity =
        constant(if pointwise_inputs.is_some() { NEWLY_INFINITE } else { INFINITE });
    for input in pointwise_inputs.into_iter().flatten() {
        [of_infinity] = Array::map([&input.widened(), &of_infinity], |[x, severity]| {
            let is_finite = x.apply(Func::Abs).is(Func::Lt, f64::INFINITY);
            [is_finite.select(severity, severity.literal(INFINITE))]
        });
    }
    let [severities] = Array::map([&array.widened(), &of_infinity], |[x, of_infinity]| {
        let is_infinite = x.apply(Func::Abs).is(Func::Eq, f64::INFINITY);
        let severity = is_infinite.select(of_infinity, of_infinity.literal(FINITE));
        [x.with(Func::Ne, x).select(severity.literal(NAN), severity)]
    });
    severities.fold_all(Reducer::Max).reshape(&[1])
}
