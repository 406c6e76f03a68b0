//! Recorded work, and the flush that hands it to the planner.
//!
//! A job is owned by its outputs and owns its inputs. So work that nobody can observe is dropped
//! without running, and the count of handles on a value tells whether anything but other jobs can read it.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::array::{Contents, Fault, Storage};
use super::backpressure::{ExternalInputs, Producer};
use super::check::Check;
use super::device::Shared;
use super::flush_lock::NO_OWNER;
use super::planner::{self, Plans};
use super::settings::fusion;
use super::{Array, DeferredChecks, Device, Fallback, Replacement, anomaly, profile, recompute};
use crate::backend::{Backend, Source};
use crate::ir::{Kernel, Layout, Output, Scalar};
use crate::{Error, Result};

/// Past this many jobs, a thread's work is flushed when its first job seems to repeat.
/// So a loop is cut at the same place each time, and finds its plan in the cache.
const MANY_JOBS: usize = 4096;
/// It is flushed in any case once it has this many jobs.
const MAX_JOBS: usize = 6144;

pub(super) type Inputs = SmallVec<[Array; 2]>;

pub(super) struct Job {
    /// Greater than that of every job that this one depends on.
    pub order: u64,
    pub kernel: Kernel,
    pub inputs: Inputs,
    pub outputs: SmallVec<[Output; 1]>,
    pub targets: SmallVec<[Weak<Storage>; 3]>,
    pub options: JobOptions,
    /// The number of the flush that runs it.
    pub owner: AtomicU64,
    /// The check whose status this job computes.
    check: OnceLock<Weak<Check>>,
}

/// What the planner may do with a job.
#[derive(Clone, Copy)]
pub(super) struct JobOptions {
    pub fuses: bool,
    /// A checkpoint repeats this work to save memory, so it must not be merged with the original.
    pub is_replay: bool,
}

/// What one thread has recorded for one device.
#[derive(Default)]
struct Queue {
    device: Option<Weak<Shared<dyn Backend>>>,
    jobs: Vec<Weak<Job>>,
    first: Option<(Kernel, Output)>,
    external: ExternalInputs,
    fallbacks: Vec<Weak<Fallback>>,
    before_flush: Vec<Box<dyn FnOnce()>>,
    after_flush: Vec<Box<dyn FnOnce()>>,
    unsynced: Faults,
    plans: Plans,
}

impl Queue {
    fn is_due(&mut self, kernel: &Kernel, output: &Output, external: ExternalInputs) -> bool {
        let repeats_first =
            || self.first.as_ref().is_some_and(|first| (&first.0, &first.1) == (kernel, output));
        self.jobs.len() >= MAX_JOBS
            || self.jobs.len() >= MANY_JOBS && repeats_first()
            || self.external.should_flush_before(external, &self.jobs)
    }

    fn push(&mut self, job: &Arc<Job>, external: ExternalInputs) {
        self.external.add(external);
        if self.jobs.is_empty() {
            self.first = Some((job.kernel.clone(), job.outputs[0].clone()));
        }
        self.jobs.push(Arc::downgrade(job));
    }

    fn take_work(&mut self) -> (Vec<Weak<Job>>, Vec<Arc<Fallback>>) {
        self.external = ExternalInputs::default();
        let room = Vec::with_capacity(self.jobs.len());
        let fallbacks = self.fallbacks.drain(..).filter_map(|own| own.upgrade()).collect();
        (std::mem::replace(&mut self.jobs, room), fallbacks)
    }
}

/// The first fault in the work that has run, and the checks that may yet find one.
#[derive(Default)]
pub(super) struct Faults {
    pub first: Option<Error>,
    pub open_checks: Vec<Arc<Check>>,
}

thread_local! {
    static QUEUES: RefCell<FxHashMap<usize, Queue>> = RefCell::default();
}

fn with_queue<R>(device: &Device, action: impl FnOnce(&mut Queue) -> R) -> R {
    QUEUES.with_borrow_mut(|queues| {
        if let Some(queue) = queues.get_mut(&device.id()) {
            return action(queue);
        }
        queues.retain(|_, queue| queue.device.as_ref().is_some_and(|own| own.strong_count() > 0));
        let queue = Queue { device: Some(device.reserve_id()), ..Default::default() };
        action(queues.entry(device.id()).or_insert(queue))
    })
}

/// Records a kernel, and returns its outputs.
pub(super) fn record(
    device: &Device,
    kernel: Kernel,
    inputs: Inputs,
    outputs: SmallVec<[Output; 1]>,
) -> impl Iterator<Item = Array> + use<> {
    record_with(JobOptions { fuses: fusion(), is_replay: false }, device, kernel, inputs, outputs)
}

pub(super) fn record_with(
    options: JobOptions,
    device: &Device,
    kernel: Kernel,
    inputs: Inputs,
    outputs: SmallVec<[Output; 1]>,
) -> impl Iterator<Item = Array> + use<> {
    static NEXT_ORDER: AtomicU64 = AtomicU64::new(0);
    assert!(!inputs.iter().any(Array::is_complex), "a kernel takes the parts of a complex array");
    let thread = Producer::this_thread();
    let external = ExternalInputs::among(&inputs, thread);
    if with_queue(device, |queue| queue.is_due(&kernel, &outputs[0], external)) {
        flush(device, None);
    }
    let checks = DeferredChecks::merge(inputs.iter().map(|input| &input.checks));
    let (mut arrays, mut targets) =
        (SmallVec::<[Array; 1]>::with_capacity(outputs.len()), SmallVec::new());
    for Output { dtype, shape } in &outputs {
        // An empty output has no values to compute, and stays a constant.
        let blank =
            Array::new(Contents::Constant(Scalar::Int(0)), *dtype, Layout::dense(shape), device);
        targets.push(Arc::downgrade(&blank.storage));
        arrays.push(blank.with_checks(checks.clone()));
    }
    if outputs[0].count() > 0 {
        let order = NEXT_ORDER.fetch_add(1, Ordering::Relaxed);
        let (owner, check) = (NO_OWNER.into(), OnceLock::new());
        let job = Arc::new(Job { order, kernel, inputs, outputs, targets, options, owner, check });
        with_queue(device, |queue| queue.push(&job, external));
        for array in &arrays {
            *array.storage.contents.lock() = Contents::Pending(job.clone());
            array.storage.producer.store(thread.0, Ordering::Relaxed);
        }
        recompute::note(&job, &arrays);
        anomaly::note(&job, &arrays);
    }
    arrays.into_iter()
}

impl Fallback {
    /// Lets this thread's next flush treat the two as a [`Replacement`], if it computes the new ones.
    /// It then overwrites the old array, if nothing else holds that.
    pub fn donate(self: &Arc<Self>) {
        // The planner would see only the real part, and so could overwrite that though the other fails.
        if !self.old.is_complex() {
            with_queue(self.old.device(), |queue| queue.fallbacks.push(Arc::downgrade(self)));
        }
    }
}

/// Calls `action` as this thread's next flush starts.
pub(super) fn before_flush(device: &Device, action: impl FnOnce() + 'static) {
    with_queue(device, |queue| queue.before_flush.push(Box::new(action)));
}

/// Calls `action` once the work that this thread has recorded has run.
pub(super) fn after_flush(device: &Device, action: impl FnOnce() + 'static) {
    with_queue(device, |queue| queue.after_flush.push(Box::new(action)));
}

pub(super) fn note_fault(device: &Device, fault: &Error) {
    with_queue(device, |queue| _ = queue.unsynced.first.get_or_insert_with(|| fault.clone()));
}

/// The faults of this thread's work since it last asked.
pub(super) fn take_faults(device: &Device) -> Faults {
    with_queue(device, |queue| std::mem::take(&mut queue.unsynced))
}

/// Makes the flush that computes `status`, on whichever thread, fetch the result of `check`.
pub(super) fn attach(check: &Arc<Check>, status: &Array) {
    status.job().iter().for_each(|job| _ = job.check.set(Arc::downgrade(check)));
}

/// Runs this thread's pending work, `wanted`, and what they need of other threads' work.
pub(super) fn flush(device: &Device, wanted: Option<&Array>) {
    flush_with(device, wanted, Replacement::default());
}

/// Runs this thread's pending work on every device.
pub(crate) fn flush_thread() {
    let device_of = |queue: &Queue| {
        let jobs = queue.jobs.iter().filter_map(Weak::upgrade);
        let mut targets = jobs.flat_map(|job| job.targets.clone());
        targets.find_map(|target| Some(target.upgrade()?.device.clone()))
    };
    let devices =
        QUEUES.with_borrow(|queues| Vec::from_iter(queues.values().filter_map(device_of)));
    devices.iter().for_each(|device| flush(device, None));
}

pub(super) fn flush_with(device: &Device, wanted: Option<&Array>, replacement: Replacement) {
    with_queue(device, |queue| std::mem::take(&mut queue.before_flush))
        .into_iter()
        .for_each(|action| action());
    let (recorded, fallbacks) = with_queue(device, Queue::take_work);
    let recorded = recorded.iter().filter_map(Weak::upgrade);
    let jobs = Vec::from_iter(recorded.chain(wanted.and_then(Array::job)));
    run(device, jobs, (replacement, &fallbacks), || {
        with_queue(device, |queue| std::mem::take(&mut queue.after_flush))
            .into_iter()
            .for_each(|action| action());
    });
}

/// This thread's pending jobs, in order.
pub(super) fn recorded(device: &Device) -> Vec<Arc<Job>> {
    with_queue(device, |queue| queue.jobs.iter().filter_map(Weak::upgrade).collect())
}

/// Runs some of those, as another thread that needed them would.
pub(super) fn run_part(device: &Device, jobs: &[Weak<Job>]) {
    let jobs = jobs.iter().filter_map(Weak::upgrade).collect();
    run(device, jobs, (Replacement::default(), &[]), || ());
}

fn run(
    device: &Device,
    mut jobs: Vec<Arc<Job>>,
    donors: (Replacement, &[Arc<Fallback>]),
    then: impl FnOnce(),
) {
    let Faults { mut first, mut open_checks } = take_faults(device);
    let lock = device.flushes().lock(&mut jobs);
    let already_fetching = open_checks.len();
    open_checks.extend(jobs.iter().filter_map(|job| job.check.get()?.upgrade()));
    if !jobs.is_empty() {
        let mut pass = device.backend().begin(profile::is_running(device));
        let run =
            |queue: &mut Queue| planner::run(device, &mut *pass, &mut queue.plans, &jobs, donors);
        first = first.or(with_queue(device, run));
    }
    drop(lock);
    // Newest first, so that no drop has to recurse through a chain of jobs.
    jobs.into_iter().rev().for_each(drop);
    then();
    open_checks[already_fetching..].iter().for_each(Check::fetch_in_background);
    open_checks.retain(|check| {
        let result = check.known_result();
        first = first.take().or_else(|| result?.clone().err());
        result.is_none()
    });
    with_queue(device, |queue| queue.unsynced = Faults { first, open_checks });
}

fn interrupted() -> Error {
    Error::Kernel { reason: "a panic interrupted the pass that was computing this value".into() }
}

impl Array {
    fn job(&self) -> Option<Arc<Job>> {
        match &*self.storage.contents.lock() {
            Contents::Pending(job) => Some(job.clone()),
            _ => None,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.and_imaginary().any(|part| part.job().is_some())
    }

    /// Starts the work behind this array, if that is still pending, and this thread's other work with it.
    pub fn compute(&self) {
        for part in self.and_imaginary().filter(|part| part.job().is_some()) {
            flush(self.device(), Some(part));
        }
    }

    /// Where the values are, once a flush has covered this array.
    pub(super) fn source(&self) -> Result<Source, Fault> {
        match &*self.storage.contents.lock() {
            Contents::Constant(value) => Ok(Source::Constant(*value)),
            Contents::Iota => Ok(Source::Iota),
            Contents::Ready(buffer) => Ok(Source::Buffer(buffer.clone())),
            Contents::Faulted(error) => Err(error.clone()),
            Contents::Pending(_) | Contents::Taken => Err(interrupted().into()),
            Contents::Evicted(..) => unreachable!("a placeholder is restored before any use"),
        }
    }
}

impl Drop for Job {
    /// A job holds others through its inputs and their checks. Past some depth, their inputs wait for
    /// the outermost job to drop them, since recursion could overflow the stack.
    fn drop(&mut self) {
        const MAX_DEPTH: usize = 8;
        // Without destructors, so that they outlast any other thread-local that holds a tensor.
        thread_local! {
            static DEPTH: Cell<usize> = const { Cell::new(0) };
            static WAITING: RefCell<ManuallyDrop<Vec<Array>>> =
                const { RefCell::new(ManuallyDrop::new(Vec::new())) };
        }
        let depth = DEPTH.get();
        if depth == MAX_DEPTH {
            return WAITING.with_borrow_mut(|waiting| waiting.extend(self.inputs.drain(..)));
        }
        DEPTH.set(depth + 1);
        self.inputs.clear();
        while depth == 0 && WAITING.with_borrow(|waiting| !waiting.is_empty()) {
            drop(WAITING.with_borrow_mut(|waiting| std::mem::take(&mut **waiting)));
        }
        DEPTH.set(depth);
    }
}
