//! Writes the WGSL of programs.

use std::collections::{BTreeMap, BTreeSet};

use super::code::{Access, Code, Load, Origin, Width};
use crate::backend::gpu::shader::elements;
use crate::backend::gpu::shader::source::{FIRST_OUTPUT_BINDING, Source};
use crate::ir::{DType, Func, Instruction, Op};

/// An epilogue prefetches this many inputs, and a bias. More would not fit the registers.
const MAX_PREFETCHED: usize = 2;

impl Source {
    /// Declares `compute(part, position)`, which runs `code` on a vec4.
    pub fn map(self, code: &Code, parts: usize) -> Self {
        let compute = code.stores("compute(part: u32, position: u32)", parts, &[]);
        self.shared(&[code], parts).include(&compute)
    }

    /// Declares `run_epilogue(position, column, results, prefetched)`, which runs `code` on results
    /// of `dtype`. If PREFETCHES, `prefetched` must be `prefetch(position, column)`. With `terms`, it
    /// also declares `starts_of(run)` and `element_at(starts, term)`.
    pub fn epilogue(self, terms: Option<&Code>, code: &Code, dtype: DType) -> Self {
        self.include(&terms.map_or_else(String::new, Code::terms))
            .epilogue_beside(terms, code, dtype)
    }

    /// [`Self::epilogue`], and `terms_at(position)`, which gives an array with a term for each lane.
    pub fn epilogue_and_terms_at(self, terms: &Code, code: &Code, dtype: DType) -> Self {
        self.include(&terms.terms_at(dtype)).epilogue_beside(Some(terms), code, dtype)
    }

    fn epilogue_beside(self, terms: Option<&Code>, code: &Code, dtype: DType) -> Self {
        let results = match code.width {
            Width::One => register(dtype),
            Width::Vec4 => elements::vec4_type(dtype),
        };
        let head = format!(
            "run_epilogue(position: u32, column: u32, results: {results}, prefetched: Prefetched)"
        );
        let by_position = code.vectors(false).take(MAX_PREFETCHED);
        let prefetched = Vec::from_iter(by_position.chain(code.vectors(true).take(1)));
        self.shared(&Vec::from_iter(terms.into_iter().chain([code])), 1)
            .flag("PREFETCHES", !prefetched.is_empty())
            .include(&code.prefetched(&prefetched))
            .include(&code.stores(&head, 1, &prefetched))
    }

    /// The words, the addressing and the buffers of `codes`, the last of which has the outputs.
    fn shared(mut self, codes: &[&Code], parts: usize) -> Self {
        let loads = || codes.iter().flat_map(|code| &code.loads);
        let words = loads().map(|load| usize::from(load.first_word) + load.word_count()).max();
        self = self.constant("WORD_VEC4S", words.unwrap_or(1).div_ceil(4)).program();
        for rank in BTreeSet::from_iter(loads().flat_map(Load::ranks).filter(|&rank| rank > 0)) {
            self = self.include(&include_str!("view.wgsl").replace("RANK", &format!("{rank}u")));
        }
        let mut inputs = BTreeMap::new();
        for load in loads() {
            if let Origin::Input(binding) = load.origin {
                inputs.entry(binding).or_insert((load.dtype, false)).1 |=
                    load.access == Access::Vector;
            }
        }
        for (binding, (dtype, in_vec4s)) in inputs {
            self =
                self.include(&buffer(&format!("input{binding}"), binding.into(), dtype, in_vec4s));
        }
        let last = codes[codes.len() - 1];
        for (index, dtype) in (0..parts).flat_map(|_| last.program.output_dtypes()).enumerate() {
            let (binding, in_vec4s) = (FIRST_OUTPUT_BINDING + index, last.width == Width::Vec4);
            self = self.include(&buffer(&format!("output{index}"), binding, dtype, in_vec4s));
        }
        self
    }
}

/// A binding, and `{name}_at(address)`, which reads one element of it.
fn buffer(name: &str, binding: usize, dtype: DType, in_vec4s: bool) -> String {
    let access = if binding < FIRST_OUTPUT_BINDING { "read" } else { "read_write" };
    let slot = if in_vec4s { elements::vec4_type(dtype) } else { elements::stored_type(dtype) };
    let element = match in_vec4s {
        true => elements::read(dtype, &format!("{name}[at / 4u]"), "at % 4u"),
        false => elements::read(dtype, name, "at"),
    };
    format!(
        "@group(0) @binding({binding}) var<storage, {access}> {name}: array<{slot}>;\n\
         fn {name}_at(at: u32) -> {} {{ return {element}; }}",
        register(dtype)
    )
}

/// Whether `scalar/` makes its result by a select or from bits, which no driver can regroup.
fn ends_in_bits(op: &Op) -> bool {
    use Func::*;
    matches!(op, Op::Call(Neg | Abs | Relu | Maximum | Minimum | Div | Sqrt | Exp | Log | Tanh, _))
}

fn register(dtype: DType) -> String {
    format!("register_{}", dtype.register())
}

fn joined(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}

impl Code {
    /// What the program gets of an input: its value, or an address in a table.
    fn argument_type(&self, input: usize) -> String {
        if self.program.is_table(input) { "u32".into() } else { register(self.loads[input].dtype) }
    }

    fn result_type(&self) -> Option<DType> {
        let mut instructions = self.program.instructions.iter();
        instructions.find(|instruction| instruction.op == Op::Result).map(|result| result.dtype)
    }

    /// The function `name`, from the inputs and any result to a struct of the outputs.
    fn function(&self, name: &str) -> String {
        let program = &self.program;
        let outputs = program.output_dtypes().enumerate();
        let fields = outputs.map(|(i, dtype)| format!("out{i}: {}", register(dtype)));
        let inputs = (0..program.input_count).map(|i| format!("in{i}: {}", self.argument_type(i)));
        let result = self.result_type().map(|dtype| format!("result: {}", register(dtype)));
        let values = program.instructions.iter().map(|instruction| self.expression(instruction));
        let lines = values.enumerate().map(|(i, value)| format!("    let v{i} = {value};"));
        format!(
            "struct outputs_of_{name} {{ {} }}\nfn {name}({}) -> outputs_of_{name} {{\n{}\n    return outputs_of_{name}({});\n}}",
            joined(fields, ", "),
            joined(inputs.chain(result), ", "),
            joined(lines, "\n"),
            joined(program.outputs.iter().map(|output| format!("v{output}")), ", "),
        )
    }

    fn expression(&self, &Instruction { ref op, dtype }: &Instruction) -> String {
        let dtype_of = |position: usize| self.program.instructions[position].dtype;
        match *op {
            Op::Input(index) => format!("in{index}"),
            Op::Result => "result".into(),
            Op::Gather { table, position, stride } => {
                self.loads[table].element(&format!("in{table} + u32(v{position}) * v{stride}.x"))
            }
            Op::Literal(value) => elements::literal(value, dtype),
            Op::Cast(source) => elements::cast(dtype_of(source), dtype, format!("v{source}")),
            Op::Barrier { source, operand: 0 }
                if ends_in_bits(&self.program.instructions[source].op) =>
            {
                format!("v{source}")
            }
            Op::Barrier { source, operand } => format!("opaque(v{source}, {operand}u)"),
            Op::Call(func, ref arguments) => {
                let names = joined(arguments.iter().map(|argument| format!("v{argument}")), ", ");
                let variant = dtype_of(arguments[arguments.len() - 1]).register();
                elements::narrowed(dtype, format!("{}_{variant}({names})", func.name()))
            }
        }
    }

    fn terms(&self) -> String {
        let (mut starts, mut arguments) = (Vec::new(), Vec::new());
        for (index, load) in self.loads.iter().enumerate() {
            let ([outer, inner], axes) = (load.ranks(), load.first_word + 1);
            if load.origin == Origin::Constant {
                starts.push("0u".into());
                arguments.push(load.element(""));
                continue;
            }
            starts.push(format!("word({}u) + distance_{outer}u({axes}u, run)", load.first_word));
            let inner_axes = axes + 2 * u16::from(outer);
            let at = format!("starts[{index}] + distance_{inner}u({inner_axes}u, term)");
            arguments.push(load.argument(at, self.program.is_table(index)));
        }
        starts.resize(starts.len().max(1), "0u".into());
        let dtype = self.program.instructions[self.program.outputs[0]].dtype;
        format!(
            "{}\nalias Starts = array<u32, {}>;\n\
             fn starts_of(run: u32) -> Starts {{ return Starts({}); }}\n\
             fn element_at(starts: Starts, term: u32) -> {} {{ return terms({}).out0; }}",
            self.function("terms"),
            starts.len(),
            starts.join(", "),
            register(dtype),
            arguments.join(", "),
        )
    }

    fn prefetched(&self, inputs: &[usize]) -> String {
        let field = |&i: &usize| format!(", in{i}: {}", elements::vec4_type(self.loads[i].dtype));
        let read = |&i: &usize| format!("prefetched.in{i} = {};", self.loads[i].found(false));
        format!(
            "struct Prefetched {{ never_empty: u32{} }}\n\
             fn prefetch(position: u32, column: u32) -> Prefetched {{ var prefetched: Prefetched; {} return prefetched; }}",
            joined(inputs.iter().map(field), ""),
            joined(inputs.iter().map(read), " "),
        )
    }

    fn terms_at(&self, dtype: DType) -> String {
        let (lanes, terms) =
            (self.width.lanes(), format!("array<{}, {}>", register(dtype), self.width.lanes()));
        let term = |lane| {
            let arguments = (0..self.program.input_count).map(|i| format!("in{i}[{lane}]"));
            format!("terms({}).out0", joined(arguments, ", "))
        };
        format!(
            "{}\nfn terms_at(position: u32) -> {terms} {{\n{}\nreturn {terms}({});\n}}",
            self.function("terms"),
            self.fetches(1, &[]),
            joined((0..lanes).map(term), ", "),
        )
    }

    /// Statements that load each input of one of `parts` into an array of lanes.
    fn fetches(&self, parts: usize, prefetched: &[usize]) -> String {
        let (reads, lanes) = (self.program.input_count, self.width.lanes());
        let variables =
            (0..reads).map(|i| format!("var in{i}: array<{}, {lanes}>;", self.argument_type(i)));
        let loads = for_part(parts, |part| {
            let fetch = |(i, load): (usize, &Load)| {
                let is_table = self.program.is_table(i);
                let from_prefetch = prefetched.contains(&i).then(|| format!("prefetched.in{i}"));
                let found = from_prefetch.unwrap_or_else(|| load.found(is_table));
                let assignments = (0..lanes)
                    .map(|lane| format!("in{i}[{lane}] = {};", load.lane(lane, is_table)));
                format!("{{ let found = {found}; {} }}", joined(assignments, " "))
            };
            joined(self.loads[part * reads..][..reads].iter().enumerate().map(fetch), "\n")
        });
        joined(variables.chain([loads]), "\n")
    }

    /// The function `head`: it loads the inputs of one of `parts`, runs the program, and stores.
    fn stores(&self, head: &str, parts: usize, prefetched: &[usize]) -> String {
        let (reads, dtypes) =
            (self.program.input_count, Vec::from_iter(self.program.output_dtypes()));
        let (lanes, mut lines) = (self.width.lanes(), vec![self.fetches(parts, prefetched)]);
        let result =
            self.result_type().map(|_| if lanes == 1 { "results" } else { "results[lane]" }.into());
        let arguments = (0..reads).map(|i| format!("in{i}[lane]")).chain(result);
        let call = format!("let values = program({});", joined(arguments, ", "));
        let outputs = || dtypes.iter().copied().enumerate();
        if lanes == 1 {
            lines.push(format!("const lane = 0u;\n{call}"));
            lines.extend(outputs().map(|(i, _)| format!("output{i}[position] = values.out{i};")));
        } else {
            let types = dtypes.iter().map(|&dtype| elements::vec4_type(dtype));
            lines.extend(types.enumerate().map(|(i, vec4)| format!("var out{i}: {vec4};")));
            lines.push(format!("@unroll for (var lane = 0u; lane < 4u; lane++) {{\n{call}"));
            lines.extend(outputs().map(|(i, dtype)| {
                elements::write(dtype, &format!("out{i}"), "lane", &format!("values.out{i}"))
            }));
            lines.push("}".into());
            lines.push(for_part(parts, |part| {
                let store =
                    |i| format!("output{}[position / 4u] = out{i};", part * dtypes.len() + i);
                joined((0..dtypes.len()).map(store), "\n")
            }));
        }
        format!("{}\nfn {head} {{\n{}\n}}", self.function("program"), lines.join("\n"))
    }
}

/// The statements of the part that is running. Bindings cannot be indexed, so each has its own.
fn for_part(parts: usize, statements: impl Fn(usize) -> String) -> String {
    if parts == 1 {
        return statements(0);
    }
    let cases = (1..parts).map(|part| format!("case {part}u {{\n{}\n}}", statements(part)));
    format!("switch part {{\ndefault {{\n{}\n}}\n{}\n}}", statements(0), joined(cases, "\n"))
}

impl Load {
    fn word_count(&self) -> usize {
        if self.origin == Origin::Constant { 2 } else { 1 + 2 * usize::from(self.rank) }
    }

    /// Of the views that it addresses: two for a term, else one and a zero.
    fn ranks(&self) -> [u8; 2] {
        match self.access {
            Access::Term(outer) => [outer, self.rank - outer],
            _ => [self.rank, 0],
        }
    }

    fn buffer(&self) -> String {
        match self.origin {
            Origin::Input(binding) => format!("input{binding}"),
            Origin::Output(index) => format!("output{index}"),
            Origin::Constant | Origin::Iota => unreachable!("it has no memory"),
        }
    }

    fn element(&self, at: &str) -> String {
        let words = || format!("vec2u(word({}u), word({}u))", self.first_word, self.first_word + 1);
        match self.origin {
            Origin::Constant => elements::from_words(self.dtype, &words()),
            Origin::Iota => format!("i32({at})"),
            Origin::Input(_) | Origin::Output(_) => format!("{}_at({at})", self.buffer()),
        }
    }

    fn argument(&self, at: String, is_table: bool) -> String {
        if is_table { at } else { self.element(&at) }
    }

    /// What a thread finds once for all its lanes: an argument, a vec4 or four addresses.
    fn found(&self, is_table: bool) -> String {
        let (word, rank) = (self.first_word, self.rank);
        let index = if self.by_column { "column" } else { "position" };
        let address =
            |function| format!("word({word}u) + {function}_{rank}u({}u, {index})", self.axes_word);
        match self.access {
            Access::Single | Access::Term(_) => self.argument(address("distance"), is_table),
            Access::Vector => format!("{}[({}) / 4u]", self.buffer(), address("distance")),
            Access::Scattered => address("distances"),
        }
    }

    /// The program's argument for one lane, from what was `found`.
    fn lane(&self, lane: usize, is_table: bool) -> String {
        match self.access {
            Access::Single | Access::Term(_) => "found".into(),
            Access::Vector => elements::read(self.dtype, "found", &format!("{lane}u")),
            Access::Scattered => self.argument(format!("found[{lane}]"), is_table),
        }
    }
}
