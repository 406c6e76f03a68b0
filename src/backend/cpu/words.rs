//! Memory that suits every dtype and every width of vector.

use std::ops::{Deref, DerefMut};

pub(super) const CACHE_LINE: usize = 64;
const SPARE: usize = CACHE_LINE / size_of::<u64>();

/// Words that start on a cache line, so that no vector straddles two.
#[derive(Default)]
pub(super) struct Words {
    /// Asked for more alignment, the allocator would write the zeros, not take fresh pages.
    storage: Vec<u64>,
    start: usize,
    len: usize,
}

impl Words {
    pub fn zeros(len: usize) -> Self {
        Self::within(vec![0; len + SPARE])
    }

    pub fn try_zeros(len: usize) -> Option<Self> {
        bytemuck::try_zeroed_vec(len + SPARE).ok().map(Self::within)
    }

    fn within(storage: Vec<u64>) -> Self {
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<u64>();
        Self { start, len: storage.len() - SPARE, storage }
    }
}

impl Deref for Words {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Words {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u64] {
        &mut self.storage[self.start..][..self.len]
    }
}
