//! What reductions, scans and scatters share: the types that they read, accumulate in and write.

use crate::backend::gpu::shader::{Source, elements};
use crate::ir::{DType, Moment, Reducer};

impl Source {
    /// Declares what `combine.wgsl` does, for a register type.
    pub fn combine(self, dtype: DType) -> Self {
        self.include(&include_str!("combine.wgsl").replace("DTYPE", &dtype.to_string()))
    }
}

/// One stage of a reduction. Products of floats and moments have an exponent of their own
/// (`scalar/scaled.wgsl`), which they keep from one stage to the next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Accumulation {
    reducer: Reducer,
    term: DType,
    accumulator: DType,
    /// Without its divisor, which is a parameter.
    moment: Option<Moment>,
    reads_scaled: bool,
    writes_scaled: bool,
}

impl Accumulation {
    /// `accumulator` is the dtype of the kernel's output.
    pub fn new(reducer: Reducer, term: DType, accumulator: DType) -> Self {
        Self { reducer, term, accumulator, moment: None, reads_scaled: false, writes_scaled: false }
    }

    pub fn with_moment(self, moment: Option<Moment>) -> Self {
        Self { moment: moment.map(|moment| Moment { divisor: 1, ..moment }), ..self }
    }

    /// This stage, leaving partial results for another.
    pub fn into_partials(self) -> Self {
        Self { writes_scaled: self.is_scaled(), ..self }
    }

    /// The stage that reads those, and writes what this one would.
    pub fn of_partials(self) -> Self {
        Self { term: self.accumulator, reads_scaled: self.is_scaled(), ..self }
    }

    /// The dtype that it writes. A scaled pair has the type of an i64.
    pub fn output_dtype(self) -> DType {
        if self.writes_scaled { DType::I64 } else { self.accumulator }
    }

    /// Declares [`Source::combine`], the `REDUCER` and its `identity()`; `term_of`, which takes an
    /// element that was read; and `output_of`, which makes an `Output` to write.
    pub fn source(self) -> Source {
        let accumulator = self.accumulator;
        let mut term = elements::cast(self.term, accumulator, "x".into());
        let mut identity = elements::literal(self.reducer.identity(accumulator), accumulator);
        let mut source = Source::new();
        if self.is_scaled() {
            // Only its sum and its product differ from an i64's.
            let values = include_str!("combine.wgsl").replace("add_DTYPE", "add_scaled");
            source =
                source.include(&values.replace("mul_DTYPE", "mul_scaled").replace("DTYPE", "i64"));
            [term, identity] = [term, identity].map(|value| format!("scaled_from_f32({value})"));
        } else if self.reducer == Reducer::LogSumExp {
            let values = include_str!("combine.wgsl").replace("add_DTYPE", "log_add");
            source =
                source.include(&values.replace("DTYPE", "f32")).include("const LOGSUMEXP = SUM;");
        } else {
            source = source.combine(accumulator);
        }
        if self.reads_scaled {
            term = "x".into();
        }
        let finished = match self.moment {
            _ if !self.is_scaled() || self.writes_scaled => "x",
            None => "f32_from_scaled(x)",
            Some(Moment { takes_root: false, .. }) => {
                "f32_from_scaled(divide_scaled(x, params.divisor))"
            }
            Some(_) => "root_of_scaled(divide_scaled(x, params.divisor), false)",
        };
        let (element, output_dtype) = (self.element().register(), self.output_dtype());
        source
            .flag("SUMS_TRIPLES", self.moment.is_some() && !self.reads_scaled)
            .flag("SQUARES", self.moment.is_some_and(|moment| moment.squares))
            .include(&format!("alias Element = register_{element};"))
            .include(&format!("const REDUCER = {};", self.reducer.name().to_uppercase()))
            .include(&format!("alias Output = register_{output_dtype};"))
            .include(&format!("fn identity() -> Value {{ return {identity}; }}"))
            .include(&format!("fn term_of(x: Element) -> Value {{ return {term}; }}"))
            .include(&format!("fn output_of(x: Value) -> Output {{ return {finished}; }}"))
    }

    /// [`Self::source`], and `term_at`, which reads an `input` of `Stored`, a register type.
    pub fn reading_source(self) -> Source {
        self.source()
            .include(&format!("alias Stored = register_{};", self.element()))
            .include("fn term_at(at: u32) -> Value { return term_of(input[at]); }")
    }

    fn element(self) -> DType {
        if self.reads_scaled { DType::I64 } else { self.term }
    }

    fn is_scaled(self) -> bool {
        self.moment.is_some() || self.reducer == Reducer::Product && self.term.is_float()
    }
}
