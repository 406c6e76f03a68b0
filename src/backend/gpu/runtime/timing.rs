//! Running dispatches one at a time, to see what each takes.

use std::time::{Duration, Instant};

use wgpu::BufferUsages;

use super::context::Context;
use super::submitter::Dispatch;
use crate::Result;
use crate::backend::Timing;

/// Each takes two queries of a set.
const DISPATCHES_PER_SET: usize = wgpu::QUERY_SET_MAX_QUERIES as usize / 2;

impl Context {
    /// Submits `dispatches`, and waits for them.
    pub fn run_timed(&self, dispatches: &[Dispatch], timings: &mut Vec<Timing>) -> Result<()> {
        let has_clock = self.device.raw.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        for batch in dispatches.chunks(if has_clock { DISPATCHES_PER_SET } else { 1 }) {
            let spans = match has_clock {
                true => self.by_timestamps(batch)?,
                false => vec![self.by_host_clock(&batch[0])?],
            };
            for (Dispatch { pipeline, call, .. }, (start, duration)) in batch.iter().zip(spans) {
                let shader = Some((pipeline.name, pipeline.wgsl().into()));
                timings.push(Timing { call: *call, shader, start, duration });
            }
        }
        Ok(())
    }

    /// The first dispatch counts as starting when it was submitted.
    fn by_timestamps(&self, dispatches: &[Dispatch]) -> Result<Vec<(Instant, Duration)>> {
        let count = 2 * dispatches.len() as u32;
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        let stamps = self.device.create_buffer(u64::from(count * wgpu::QUERY_SIZE), usage)?;
        let submitted = self.device.guarded(|| {
            let descriptor =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
            let query_set = &self.device.raw.create_query_set(&descriptor);
            let mut encoder = self.device.raw.create_command_encoder(&Default::default());
            for (index, dispatch) in (0..).zip(dispatches) {
                let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(2 * index),
                    end_of_pass_write_index: Some(2 * index + 1),
                });
                let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                dispatch.encode(&mut encoder.begin_compute_pass(&descriptor));
            }
            encoder.resolve_query_set(query_set, 0..count, &stamps, 0);
            let commands = encoder.finish();
            let submitted = Instant::now();
            self.device.queue.submit([commands]);
            submitted
        })?;
        let ticks: Vec<u64> = self.read(&stamps, count as usize)?;
        let tick = 1e-9 * f64::from(self.device.queue.get_timestamp_period());
        let between =
            |from: u64, to: u64| Duration::from_secs_f64(to.saturating_sub(from) as f64 * tick);
        let span = |&[from, to]: &[_; 2]| (submitted + between(ticks[0], from), between(from, to));
        Ok(ticks.as_chunks().0.iter().map(span).collect())
    }

    fn by_host_clock(&self, dispatch: &Dispatch) -> Result<(Instant, Duration)> {
        self.wait_idle()?;
        let start = Instant::now();
        self.device.submit(|encoder| {
            dispatch.encode(&mut encoder.begin_compute_pass(&Default::default()));
        })?;
        self.wait_idle().map(|()| (start, start.elapsed()))
    }
}
