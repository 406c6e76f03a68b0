//! Fetching a program's next block while it computes this one.
//!
//! An interpreter reads memory in bursts, between which the processor's own prefetcher is idle.

use smallvec::SmallVec;

use super::words::CACHE_LINE;

/// The stretches of memory that follow some others.
pub(super) struct Prefetch {
    starts: SmallVec<[*const u8; 8]>,
    /// The bytes of each that one step asks for, and that are asked for in all.
    step: usize,
    end: usize,
    done: usize,
}

impl Prefetch {
    /// For as many bytes as the shortest of `current` has, from the end of each on, in this many steps.
    pub fn beyond<'a>(current: impl Iterator<Item = &'a [u8]>, steps: usize) -> Self {
        let (mut starts, mut end) = (SmallVec::new(), usize::MAX);
        for stretch in current {
            starts.push(stretch.as_ptr_range().end);
            end = end.min(stretch.len());
        }
        let end = if starts.is_empty() { 0 } else { end };
        Self { starts, step: end.div_ceil(steps * CACHE_LINE) * CACHE_LINE, end, done: 0 }
    }

    #[inline]
    pub fn advance(&mut self) {
        let until = self.end.min(self.done + self.step);
        while self.done < until {
            self.starts.iter().for_each(|start| hint(start.wrapping_add(self.done)));
            self.done += CACHE_LINE;
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn hint(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
    // SAFETY: every x86-64 has SSE, and a prefetch of any address neither faults nor changes a value.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
}

/// Stable Rust has no portable prefetch.
#[cfg(not(target_arch = "x86_64"))]
fn hint(_address: *const u8) {}
