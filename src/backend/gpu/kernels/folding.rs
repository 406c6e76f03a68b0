//! What the kernels that fold values share: the types that they read, compute in and write.

use super::elements;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{DType, Reducer};

impl Source {
    /// Declares what `values.wgsl` does, for a register type.
    pub(super) fn values(self, dtype: DType) -> Self {
        self.include(&wgsl!("values").replace("DTYPE", &dtype.to_string()))
    }
}

/// One stage of a fold. Floats are multiplied as the pairs of `scalar/scaled.wgsl`, and pass from
/// one stage to the next as such.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Folding {
    reducer: Reducer,
    terms: DType,
    accumulator: DType,
    reads_scaled: bool,
    writes_scaled: bool,
}

impl Folding {
    /// `accumulator` is the dtype of the kernel's output.
    pub fn new(reducer: Reducer, terms: DType, accumulator: DType) -> Self {
        Self { reducer, terms, accumulator, reads_scaled: false, writes_scaled: false }
    }

    /// This stage, leaving partial results for another.
    pub fn into_partials(self) -> Self {
        Self { writes_scaled: self.is_scaled(), ..self }
    }

    /// The stage that reads those, and writes what this one would.
    pub fn of_partials(self) -> Self {
        Self { terms: self.accumulator, reads_scaled: self.is_scaled(), ..self }
    }

    pub fn partial_bytes(self) -> usize {
        if self.is_scaled() { size_of::<[u32; 2]>() } else { self.accumulator.size() }
    }

    /// Declares [`Source::values`], the `REDUCER` and its `identity()`; `term_at`, which reads an
    /// `input` of `Stored`; and `outcome_of`, which makes an `Outcome` to write.
    pub fn source(self) -> Source {
        let (terms, accumulator) = (self.terms, self.accumulator);
        let mut stored = elements::stored_type(terms);
        let mut term = elements::cast(terms, accumulator, elements::read(terms, "input", "at"));
        let mut identity = elements::literal(self.reducer.identity(accumulator), accumulator);
        let mut source = Source::new();
        if self.is_scaled() {
            // A pair has the type of an i64, and only its product differs.
            source = source.include(
                &wgsl!("values").replace("mul_DTYPE", "mul_scaled").replace("DTYPE", "i64"),
            );
            [term, identity] = [term, identity].map(|value| format!("scaled_from_f32({value})"));
        } else {
            source = source.values(accumulator);
        }
        if self.reads_scaled {
            (stored, term) = ("Scaled".into(), "input[at]".into());
        }
        let unscales = self.is_scaled() && !self.writes_scaled;
        let (outcome, conversion) =
            if unscales { ("f32", "f32_from_scaled") } else { ("Value", "") };
        source
            .include(&format!("const REDUCER = {};", format!("{:?}", self.reducer).to_uppercase()))
            .include(&format!("alias Stored = {stored};\nalias Outcome = {outcome};"))
            .include(&format!("fn identity() -> Value {{ return {identity}; }}"))
            .include(&format!("fn term_at(at: u32) -> Value {{ return {term}; }}"))
            .include(&format!("fn outcome_of(x: Value) -> Outcome {{ return {conversion}(x); }}"))
    }

    fn is_scaled(self) -> bool {
        self.reducer == Reducer::Product && self.terms.is_float()
    }
}
