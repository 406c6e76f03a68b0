//! Taking arrays through the host and back, a bucket at a time.

use std::panic::resume_unwind;
use std::thread;

use super::communicator::Communicator;
use crate::error::block_on;
use crate::tensor::{Array, Waiting};
use crate::{DType, Device, Result};

/// Enough to hide the latency of a read and of a message. The host holds a few buckets at once, and no
/// message comes near MPI's limit of 2³¹ elements.
const BUCKET_BYTES: usize = 16 << 20;

/// Slices of arrays of one dtype and device, which are sent as one message.
struct Bucket {
    dtype: DType,
    device: Device,
    /// Each with the index of its array.
    pieces: Vec<(usize, Array)>,
    len: usize,
}

/// Returns arrays like `arrays`, of the bytes that `collective` leaves in each bucket. A handshake must
/// have shown that all ranks have the same shapes and dtypes, and divide them among devices alike.
pub(super) fn exchange(
    comm: &Communicator,
    arrays: Vec<Array>,
    collective: impl Fn(&mut Vec<u8>, DType),
) -> Result<Vec<Array>> {
    if arrays.is_empty() {
        return Ok(arrays);
    }
    if arrays.iter().any(Array::is_complex) {
        let parts = arrays.iter().flat_map(Array::each_part).collect();
        let mut parts = exchange(comm, parts, collective)?.into_iter();
        let mut next = |_: &Array| parts.next().expect("a result for each part");
        return Ok(arrays.iter().map(|array| array.map_parts(&mut next)).collect());
    }
    let mut results = Vec::from_iter(arrays.iter().map(zeros_like));
    let mut arrived = vec![Vec::new(); arrays.len()];
    thread::scope(|scope| -> Result<()> {
        let start_reading = |Bucket { pieces, device, .. }| {
            let lens = Vec::from_iter(pieces.iter().map(|(place, piece)| (*place, piece.count())));
            let flat = joined(pieces.into_iter().map(|(_, piece)| piece).collect());
            // Here, since this thread has the cached plans.
            device.flush();
            (
                lens,
                scope.spawn(move || {
                    block_on("a collective", "run it on the CPU", flat.read::<u8>(Waiting::Block))
                }),
            )
        };
        let mut reads = fill(arrays).into_iter().map(start_reading).peekable();
        while let Some((lens, read)) = reads.next() {
            let outcome = read.join().unwrap_or_else(|panic| resume_unwind(panic));
            // The next bucket is read while this one travels.
            reads.peek();
            let mut bytes = comm.agree("a bucket", outcome)?;
            let (dtype, device) = (results[lens[0].0].dtype(), results[lens[0].0].device());
            collective(&mut bytes, dtype);

            let flat = Array::from_bytes(&bytes, dtype, &[bytes.len() / dtype.size()], device);
            let mut start = 0;
            for (place, len) in lens {
                let (pieces, result) = (&mut arrived[place], &mut results[place]);
                pieces.push(flat.slice(0, start, len, 1));
                start += len;
                if pieces.iter().map(Array::count).sum::<usize>() == result.count() {
                    *result = joined(std::mem::take(pieces)).reshape(result.shape());
                }
            }
        }
        Ok(())
    })?;
    // A rank that had no room for its results must not be the only one to skip a step.
    results.iter().filter(|result| result.is_pending()).for_each(|result| result.device().flush());
    comm.agree("the end of its buckets", results.iter().try_for_each(Array::known_fault))?;
    Ok(results)
}

/// A constant, which takes no memory.
pub(super) fn zeros_like(array: &Array) -> Array {
    Array::constant(0.into(), array.dtype(), array.shape(), array.device())
}

/// Vectors end to end, in memory of their own.
fn joined(pieces: Vec<Array>) -> Array {
    Array::concatenate(&Vec::from_iter(&pieces), 0)
}

/// An array that does not fit the rest of a bucket goes on in the next.
fn fill(arrays: Vec<Array>) -> Vec<Bucket> {
    let mut buckets: Vec<Bucket> = Vec::new();
    for (place, array) in arrays.into_iter().enumerate() {
        let (dtype, device, count) = (array.dtype(), array.device(), array.count());
        let (flat, capacity) = (array.reshape(&[count]), BUCKET_BYTES / dtype.size());
        let mut start = 0;
        while start < count {
            let has_room =
                |own: &Bucket| (own.dtype, &own.device) == (dtype, device) && own.len < capacity;
            let empty = || Bucket { dtype, device: device.clone(), pieces: Vec::new(), len: 0 };
            let bucket = match buckets.iter().rposition(has_room) {
                Some(open) => &mut buckets[open],
                None => buckets.push_mut(empty()),
            };
            let len = (count - start).min(capacity - bucket.len);
            bucket.pieces.push((place, flat.slice(0, start, len, 1)));
            bucket.len += len;
            start += len;
        }
    }
    buckets
}
