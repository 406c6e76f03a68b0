//! Adding up arrays over the ranks.
//!
//! Each rank adds up one part of a bucket and sends the result to all. That moves as many bytes as a
//! ring does, and promises what `MPI_Allreduce` does not: every rank gets the same bits, whatever the
//! network. It also lets f16 and bf16 be sent as they are, and be summed in f64.

use std::num::Wrapping;
use std::ops::AddAssign;

use bytemuck::Pod;
use half::{bf16, f16};

use super::buckets;
use super::communicator::Communicator;
use crate::tensor::Array;
use crate::{DType, Result};

#[derive(Clone, Copy)]
pub(super) enum Total {
    Sum,
    Mean,
}

/// Takes floats, and for a sum also i64.
pub(super) fn over_ranks(
    comm: &Communicator,
    arrays: Vec<Array>,
    total: Total,
) -> Result<Vec<Array>> {
    let divisor = match total {
        Total::Sum => 1.0,
        Total::Mean => comm.size as f64,
    };
    buckets::exchange(comm, arrays, |bytes, dtype| {
        let len = bytes.len();
        bytes.resize(len.next_multiple_of(comm.size * dtype.size()), 0);
        let received = comm.transport.all_to_all(bytes);
        let parts = received.chunks_exact(received.len() / comm.size);
        let own = match dtype {
            DType::F32 => add(parts, |x: f32| f64::from(x), |sum| (sum / divisor) as f32),
            DType::F64 => add(parts, |x: f64| x, |sum| sum / divisor),
            DType::F16 => add(parts, f16::to_f64, |sum| f16::from_f64(sum / divisor)),
            DType::BF16 => add(parts, bf16::to_f64, |sum| bf16::from_f64(sum / divisor)),
            DType::I64 => add(parts, Wrapping::<i64>, |sum| sum.0),
            other => unreachable!("{other} is summed as i64"),
        };
        comm.transport.all_gather(&own, bytes);
        bytes.truncate(len);
    })
}

/// The sum of `parts`, element by element and in their order.
fn add<'a, T: Pod, Wide: AddAssign>(
    mut parts: impl Iterator<Item = &'a [u8]>,
    widen: impl Fn(T) -> Wide,
    finish: impl Fn(Wide) -> T,
) -> Vec<u8> {
    let terms = |part: &'a [u8]| {
        part.chunks_exact(size_of::<T>()).map(|bytes| widen(bytemuck::pod_read_unaligned(bytes)))
    };
    let mut sums = Vec::from_iter(terms(parts.next().unwrap_or_default()));
    for part in parts {
        sums.iter_mut().zip(terms(part)).for_each(|(sum, term)| *sum += term);
    }
    bytemuck::cast_slice(&Vec::from_iter(sums.into_iter().map(finish))).to_vec()
}
