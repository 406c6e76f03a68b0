//! Replaces `transport.rs` without the feature `mpi`. The type has no values, so only `open` can run.

pub(super) enum Transport {}

impl Transport {
    pub fn open() -> Result<Self, &'static str> {
        Err("it was built without tapegrad's feature `mpi`, so each would work alone")
    }

    pub fn rank(&self) -> usize {
        match *self {}
    }

    pub fn size(&self) -> usize {
        match *self {}
    }

    pub fn neighbours(&self, _: u32) -> (usize, Vec<u32>) {
        match *self {}
    }

    pub fn all_gather(&self, _: &[u8], _: &mut [u8]) {
        match *self {}
    }

    pub fn all_gather_sleeping(&self, _: &[u8], _: &mut [u8]) {
        match *self {}
    }

    pub fn all_to_all(&self, _: &[u8]) -> Vec<u8> {
        match *self {}
    }

    pub fn broadcast(&self, _: usize, _: &mut [u8]) {
        match *self {}
    }

    pub fn close(&mut self) {
        match *self {}
    }

    pub fn abort(&self, _: i32) -> ! {
        match *self {}
    }
}
