//! A wgpu device and its queue, with every way in which they fail turned into an [`Error`].

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::buffer::DeviceBuffer;
use crate::platform::gpu::Core;
use crate::platform::{self, exit};
use crate::{Error, Result};

pub struct Device {
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub core: Arc<Core>,
    /// Whether an application owns it, and submits work of its own.
    pub is_lent: bool,
    /// Why the device stopped working.
    lost: Arc<OnceLock<String>>,
    /// Whether to drop each submission, as a watchdog would: with no error, and its fence passed.
    #[cfg(test)]
    pub watchdog: parking_lot::Mutex<Box<dyn FnMut() -> bool + Send>>,
}

pub type SubmissionIndex = u64;

impl Device {
    /// An application that lends us its device keeps the callbacks.
    pub fn new(raw: wgpu::Device, queue: wgpu::Queue, is_lent: bool) -> Result<Arc<Self>> {
        let core =
            Core::new(&raw, &queue).map_err(|reason| Error::NoDevice { reason: reason.into() })?;
        let device = Self {
            raw,
            queue,
            core,
            is_lent,
            lost: Arc::default(),
            #[cfg(test)]
            watchdog: parking_lot::Mutex::new(Box::new(|| false)),
        };
        if !is_lent {
            device.listen();
        }
        Ok(Arc::new(device))
    }

    fn listen(&self) {
        let (on_loss, on_error) = (self.lost.clone(), self.lost.clone());
        self.raw.set_device_lost_callback(move |reason, message| {
            _ = on_loss.set(if message.is_empty() { format!("{reason:?}") } else { message });
        });
        // An error outside our scopes belongs to no value, so none can be trusted after it.
        self.raw.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(error.to_string())));
    }

    pub fn alive(&self) -> Result<()> {
        exit::expect_own_process().map_err(|reason| self.lose(reason))?;
        match self.lost.get() {
            Some(reason) => Err(Error::DeviceLost { reason: reason.clone() }),
            None if self.core.is_valid() => Ok(()),
            None => Err(self.lose("it was destroyed, or its driver failed")),
        }
    }

    /// Marks the device as lost. The first reason stands.
    pub fn lose(&self, reason: impl ToString) -> Error {
        Error::DeviceLost { reason: self.lost.get_or_init(|| reason.to_string()).clone() }
    }

    /// Runs `calls`, which may enter the driver, unless the process is ending.
    pub fn in_driver<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        let _guard = exit::enter_driver().map_err(|reason| self.lose(reason))?;
        Ok(calls())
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
        let (value, errors) = self.in_driver(|| platform::gpu::catch_errors(&self.raw, calls))?;
        self.alive()?;
        let value = value.ok_or_else(|| Error::Kernel { reason: "wgpu panicked".into() })?;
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
        let _guard = exit::enter_driver().map_err(|reason| self.lose(reason))?;
        let commands = self.guarded(|| {
            let mut encoder = self.raw.create_command_encoder(&Default::default());
            encode(&mut encoder);
            #[cfg(test)]
            if self.watchdog.lock()() {
                encoder = self.raw.create_command_encoder(&Default::default());
            }
            encoder.finish()
        })?;
        match self.scoped(|| self.core.submit(commands))? {
            (Some(index), errors) => {
                log_callback_errors(errors);
                Ok(index)
            }
            (None, Some(error)) => Err(error),
            (None, None) => Err(self.lose("its queue refused a submission")),
        }
    }

    /// Waits for the submission `index`, or else for all, and runs the callbacks that are due. In a
    /// browser it returns at once.
    pub fn wait(&self, index: Option<SubmissionIndex>) -> Result<()> {
        let (outcome, errors) = self.scoped(|| self.core.wait(index))?;
        log_callback_errors(errors);
        outcome.map_err(|error| self.lose(error))
    }

    /// Whether [`Self::wait`] would return at once, after up to `timeout`. That call reports any failure.
    pub fn finishes_within(&self, timeout: Duration, index: Option<SubmissionIndex>) -> bool {
        let Ok((has_finished, errors)) = self.scoped(|| self.core.finishes_within(timeout, index))
        else {
            return true;
        };
        log_callback_errors(errors);
        has_finished
    }

    /// For a few bytes of our own, among the tensors. wgpu packs buffers closely, so an odd size would move
    /// all later ones off the cache's lines.
    pub fn create_padded_buffer(
        &self,
        size: u64,
        usage: wgpu::BufferUsages,
    ) -> Result<DeviceBuffer> {
        const ALIGNMENT: u64 = 256;
        self.create_buffer(size.next_multiple_of(ALIGNMENT), usage)
    }

    pub fn create_buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Result<DeviceBuffer> {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.guarded(|| DeviceBuffer(self.raw.create_buffer(&descriptor)))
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
