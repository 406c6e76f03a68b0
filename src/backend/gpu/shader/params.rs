//! The run-time values of a dispatch.

/// The words of a kernel's `Params` struct, in order.
#[derive(Clone)]
pub struct Params(Vec<u32>);

impl Default for Params {
    fn default() -> Self {
        Self(Vec::with_capacity(64))
    }
}

impl Params {
    pub fn as_words(&self) -> &[u32] {
        &self.0
    }

    pub fn bits(mut self, words: impl IntoIterator<Item = u32>) -> Self {
        self.0.extend(words);
        self
    }

    pub fn sizes(self, sizes: impl IntoIterator<Item = usize>) -> Self {
        self.bits(sizes.into_iter().map(|size| size as u32))
    }

    /// Kernels add strides modulo 2³², so negative ones need no care there.
    pub fn strides(self, strides: impl IntoIterator<Item = isize>) -> Self {
        self.bits(strides.into_iter().map(|stride| stride as u32))
    }

    /// Pads to where a struct or an array may start.
    pub fn align(mut self) -> Self {
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}
