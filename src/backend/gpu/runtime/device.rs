//! A wgpu device and its queue, with every way in which they fail turned into an [`Error`].
//!
//! wgpu tells of a lost device only through a callback, which an application that lends us its
//! device keeps for itself, and its `poll` then panics. So we submit and poll through wgpu's core.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wgpu::{ErrorFilter, wgc};

use super::exit::{self, Drain};
use crate::{Error, Result};

pub struct Device {
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub core_device: Arc<wgc::device::Device>,
    core_queue: Arc<wgc::device::queue::Queue>,
    /// Why the device stopped working.
    lost: Arc<OnceLock<String>>,
}

pub type SubmissionIndex = u64;

impl Device {
    pub fn new(raw: wgpu::Device, queue: wgpu::Queue) -> Result<Arc<Self>> {
        let reason = "it is not on one of wgpu's native back ends".into();
        let (core_device, core_queue) =
            raw.as_core().zip(queue.as_core()).ok_or(Error::NoDevice { reason })?;
        let device = Arc::new(Self { raw, queue, core_device, core_queue, lost: Arc::default() });
        exit::watch(&device);
        Ok(device)
    }

    /// Takes the device's callbacks, which only its owner may.
    pub fn listen(&self) {
        let (on_loss, on_error) = (self.lost.clone(), self.lost.clone());
        self.raw.set_device_lost_callback(move |reason, message| {
            _ = on_loss.set(if message.is_empty() { format!("{reason:?}") } else { message });
        });
        // An error outside our scopes belongs to no value, so none can be trusted after it.
        self.raw.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(error.to_string())));
    }

    #[cfg(feature = "wgpu-31")]
    pub fn has_its_own_queue(&self) -> bool {
        self.core_device.get_queue().is_some_and(|own| Arc::ptr_eq(&own, &self.core_queue))
    }

    pub fn alive(&self) -> Result<()> {
        match self.lost.get() {
            Some(reason) => Err(Error::DeviceLost { reason: reason.clone() }),
            None if self.core_device.is_valid() => Ok(()),
            None => Err(self.lose("it was destroyed, or its driver failed")),
        }
    }

    /// Marks the device as lost. The first reason stands.
    pub fn lose(&self, reason: impl ToString) -> Error {
        Error::DeviceLost { reason: self.lost.get_or_init(|| reason.to_string()).clone() }
    }

    /// Runs wgpu calls, and returns the error that they raise, if any, or the loss of the device.
    pub fn guarded<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        match self.scoped(calls)? {
            (value, None) => Ok(value),
            (_, Some(error)) => Err(error),
        }
    }

    /// What `calls` return, and the errors that they raise.
    fn scoped<T>(&self, calls: impl FnOnce() -> T) -> Result<(T, Option<Error>)> {
        self.alive()?;
        let _guard = exit::enter_driver();
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.raw.push_error_scope(filter));
        // wgpu panics on some failures of the driver, and naga on some shaders.
        let outcome = catch_unwind(AssertUnwindSafe(calls));
        let errors = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop()));
        let errors = Vec::from_iter(errors);
        self.alive()?;
        let value = outcome.map_err(|_| Error::Kernel { reason: "wgpu panicked".into() })?;
        // What is built on an object that found no memory is invalid too, for that reason alone.
        if errors.iter().any(|error| matches!(error, wgpu::Error::OutOfMemory { .. })) {
            return Ok((value, Some(out_of_memory())));
        }
        let reason = Vec::from_iter(errors.iter().map(ToString::to_string)).join("; ");
        Ok((value, (!errors.is_empty()).then_some(Error::Kernel { reason })))
    }

    /// Submits what `encode` records.
    pub fn submit(
        &self,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<SubmissionIndex> {
        let _guard = exit::enter_driver();
        let commands = self.guarded(|| {
            let mut encoder = self.raw.create_command_encoder(&Default::default());
            encode(&mut encoder);
            encoder.finish()
        })?;
        match self.scoped(|| self.core_queue.submit(commands.as_core().as_slice()))? {
            (Some(index), errors) => {
                log_callback_errors(errors);
                Ok(index)
            }
            (None, Some(error)) => Err(error),
            (None, None) => Err(self.lose("its queue refused a submission")),
        }
    }

    /// Waits for the submission `index`, or else for all, and runs the callbacks that are due.
    pub fn wait(&self, index: Option<SubmissionIndex>) -> Result<()> {
        let wait = wgpu::wgt::PollType::Wait { submission_index: index, timeout: None };
        let (outcome, errors) = self.scoped(|| self.core_device.poll(wait))?;
        log_callback_errors(errors);
        outcome.map(drop).map_err(|error| self.lose(error))
    }

    /// wgpu's own call takes naga's IR only with a feature that adds a dependency.
    ///
    /// # Safety
    ///
    /// As for [`wgpu::Device::create_shader_module_trusted`].
    pub unsafe fn create_module_from_ir(
        &self,
        label: Option<&str>,
        module: wgpu::naga::Module,
        runtime_checks: wgpu::ShaderRuntimeChecks,
    ) -> wgpu::ShaderModule {
        let label = label.map(Into::into);
        let descriptor = wgc::pipeline::ShaderModuleDescriptor { label, runtime_checks };
        let source = wgc::pipeline::ShaderModuleSource::Naga(std::borrow::Cow::Owned(module));
        wgpu::ShaderModule::from_core(self.core_device.create_shader_module(&descriptor, source))
    }

    pub fn create_buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.guarded(|| self.raw.create_buffer(&descriptor))
    }
}

impl Drain for Device {
    fn drain(&self, timeout: Duration) {
        if self.alive().is_ok() {
            let wait = wgpu::wgt::PollType::Wait { submission_index: None, timeout: Some(timeout) };
            _ = catch_unwind(AssertUnwindSafe(|| self.core_device.poll(wait)));
        }
    }
}

/// The driver does not say how much it wanted.
pub fn out_of_memory() -> Error {
    Error::OutOfMemory { requested: 0, in_use: 0, budget: None }
}

/// A submission and a wait run an application's callbacks, whose errors say nothing about our work.
fn log_callback_errors(errors: Option<Error>) {
    if let Some(errors) = errors {
        log::error!("in a wgpu callback: {errors}");
    }
}
