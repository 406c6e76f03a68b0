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

    /// The dtype that it writes. A scaled pair has the type of an i64.
    pub fn outcome(self) -> DType {
        if self.writes_scaled { DType::I64 } else { self.accumulator }
    }

    /// Declares [`Source::values`], the `REDUCER` and its `identity()`; `term_of`, which takes an
    /// element that was read; and `outcome_of`, which makes an `Outcome` to write.
    pub fn source(self) -> Source {
        let (terms, accumulator) = (self.terms, self.accumulator);
        let mut term = elements::cast(terms, accumulator, "x".into());
        let mut identity = elements::literal(self.reducer.identity(accumulator), accumulator);
        let mut source = Source::new();
        if self.is_scaled() {
            // Only its product differs from an i64's.
            source = source.include(
                &wgsl!("values").replace("mul_DTYPE", "mul_scaled").replace("DTYPE", "i64"),
            );
            [term, identity] = [term, identity].map(|value| format!("scaled_from_f32({value})"));
        } else {
            source = source.values(accumulator);
        }
        if self.reads_scaled {
            term = "x".into();
        }
        let conversion =
            if self.is_scaled() && !self.writes_scaled { "f32_from_scaled" } else { "" };
        let (element, outcome) = (self.element().register(), self.outcome());
        source
            .include(&format!("const REDUCER = {};", self.reducer.name().to_uppercase()))
            .include(&format!("alias Outcome = register_{outcome};"))
            .include(&format!("fn identity() -> Value {{ return {identity}; }}"))
            .include(&format!("fn term_of(x: register_{element}) -> Value {{ return {term}; }}"))
            .include(&format!("fn outcome_of(x: Value) -> Outcome {{ return {conversion}(x); }}"))
    }

    /// [`Self::source`], and `term_at`, which reads an `input` of `Stored`, a register type.
    pub fn reading_source(self) -> Source {
        self.source()
            .include(&format!("alias Stored = register_{};", self.element()))
            .include("fn term_at(at: u32) -> Value { return term_of(input[at]); }")
    }

    fn element(self) -> DType {
        if self.reads_scaled { DType::I64 } else { self.terms }
    }

    fn is_scaled(self) -> bool {
        self.reducer == Reducer::Product && self.terms.is_float()
    }
}
