//! Arrays on a device that an application owns.

use super::array::Fault;
use super::{Array, Device, Waiting, pending};
use crate::Result;
use crate::backend::Source;
use crate::ir::DType;

impl Array {
    /// Copies row-major elements from `source`. If that fails, the array holds the fault.
    pub fn imported(
        source: wgpu::BufferSlice,
        dtype: DType,
        shape: &[usize],
        device: &Device,
    ) -> Self {
        if source.size() == 0 {
            return Self::from_bytes(&[], dtype, shape, device);
        }
        if dtype.is_complex() {
            return Self::imported(source, dtype.to_real(), &[shape, &[2]].concat(), device)
                .deinterleaved();
        }
        Self::from_buffer(device.as_gpu().import(source), (dtype, shape), None, device)
    }

    /// Copies the row-major values to `target`, unless a read would fail.
    pub async fn export(&self, target: wgpu::BufferSlice<'_>, waiting: Waiting) -> Result<()> {
        let start = |array: &Self| (array.layout.offset * array.dtype().size()) as u64;
        let is_aligned = start(self).is_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        let dense = match is_aligned {
            _ if self.is_complex() => self.interleaved(),
            true => self.contiguous(),
            false => self.copy(),
        };
        pending::flush(self.device(), Some(&dense));
        let source = dense.source().map_err(Fault::unwrap_or_clone)?;
        self.checks.resolve(waiting).await?;
        self.checks.report_skipped_step()?;
        match source {
            Source::Buffer(buffer) => self.device().as_gpu().export(&buffer, start(&dense), target),
            // It is empty.
            _ => Ok(()),
        }
    }
}
