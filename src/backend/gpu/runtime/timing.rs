//! Running dispatches one at a time, to see what each takes.

use std::time::Duration;

use wgpu::BufferUsages;

use super::batch::{Batch, Dispatch};
use super::context::Context;
use crate::Result;
use crate::backend::Timing;
use crate::platform::{HAS_THREADS, Instant};
use crate::warning::warn;

/// Each takes two queries of a set.
const DISPATCHES_PER_SET: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;

type Span = (Instant, Duration);

impl Context {
    /// Submits `batch`, and waits for it.
    pub fn run_timed(&self, batch: Batch, timings: &mut Vec<Timing>) -> Result<()> {
        let has_clock = self.device.raw.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        for dispatches in batch.dispatches.chunks(if has_clock { DISPATCHES_PER_SET } else { 1 }) {
            let part = Batch {
                dispatches: dispatches.to_vec(),
                params: batch.params.clone(),
                ..Batch::default()
            };
            let spans = match (HAS_THREADS, has_clock) {
                (true, true) => self.by_timestamps(part)?,
                (true, false) => vec![self.by_host_clock(part)?],
                (false, _) => self.untimed(part)?,
            };
            for (Dispatch { pipeline, call, .. }, (start, duration)) in dispatches.iter().zip(spans)
            {
                let shader = Some((pipeline.name, pipeline.wgsl().into()));
                timings.push(Timing { call: *call, shader, start, duration });
            }
        }
        Ok(())
    }

    /// The first dispatch counts as starting when it was submitted.
    fn by_timestamps(&self, batch: Batch) -> Result<Vec<Span>> {
        let count = 2 * batch.dispatches.len() as u32;
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        let stamps =
            self.device.create_padded_buffer(u64::from(count * wgpu::QUERY_SIZE), usage)?;
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        let query_set = self.device.guarded(|| self.device.raw.create_query_set(&descriptor))?;
        let submitted = std::cell::Cell::new(Instant::now());
        self.submitter.submit_now(batch, Some(&query_set), |encoder| {
            encoder.resolve_query_set(&query_set, 0..count, &stamps, 0);
            submitted.set(Instant::now());
        })?;
        let ticks: Vec<u64> = self.read(&stamps, count as usize)?;
        let tick = 1e-9 * f64::from(self.device.queue.get_timestamp_period());
        let between =
            |from: u64, to: u64| Duration::from_secs_f64(to.saturating_sub(from) as f64 * tick);
        let span =
            |&[from, to]: &[_; 2]| (submitted.get() + between(ticks[0], from), between(from, to));
        Ok(ticks.as_chunks().0.iter().map(span).collect())
    }

    fn by_host_clock(&self, batch: Batch) -> Result<Span> {
        self.wait_idle()?;
        let start = Instant::now();
        self.submitter.submit_now(batch, None, |_| ())?;
        self.wait_idle().map(|()| (start, start.elapsed()))
    }

    fn untimed(&self, batch: Batch) -> Result<Vec<Span>> {
        warn(
            "a browser cannot wait for the GPU, so a profile there gives every kernel a time of 0",
        );
        let spans = vec![(Instant::now(), Duration::ZERO); batch.dispatches.len()];
        self.submitter.submit_now(batch, None, |_| ()).map(|()| spans)
    }
}
