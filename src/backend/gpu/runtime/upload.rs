//! Copying the host's bytes into a new buffer.

use super::buffer::GpuBuffer;
use super::stream::Stream;
use super::submitter::Batch;
use crate::Result;

/// wgpu loses the device if it runs out of memory to stage uploads in, so they go in pieces.
const MAX_STAGED_BYTES: usize = 64 << 20;

impl Stream<'_> {
    pub fn upload(&mut self, bytes: &[u8]) -> Result<GpuBuffer> {
        // A write runs before the next submission, whose dispatches may read the same buffer.
        self.submit();
        self.context.submitter.flush();
        let (device, buffer) = (&self.context.device, self.allocate(bytes.len(), || ())?);
        for (index, piece) in bytes.chunks(MAX_STAGED_BYTES).enumerate() {
            let (offset, (words, tail)) = (index * MAX_STAGED_BYTES, piece.as_chunks::<4>());
            device.guarded(|| {
                device.queue.write_buffer(&buffer, offset as u64, words.as_flattened());
                if !tail.is_empty() {
                    let padded: [u8; 4] =
                        std::array::from_fn(|i| tail.get(i).copied().unwrap_or(0));
                    device.queue.write_buffer(&buffer, (offset + 4 * words.len()) as u64, &padded);
                }
            })?;
            self.state.staged_bytes += piece.len();
            if self.state.staged_bytes >= MAX_STAGED_BYTES {
                self.post(Batch::default())?;
                self.context.submitter.flush();
            }
        }
        Ok(buffer)
    }
}
