//! Builds a shader from `.wgsl` files, named constants, and the scalar functions that they use.
//!
//! The files may use two forms that WGSL lacks:
//!
//! - `@if(FLAG) { … } @else { … }` keeps one branch, without its braces. The `@else` is optional.
//!   `FLAG` is `true`, `false`, or a constant that is one of them.
//! - `@unroll for (var i = START; i < END; i++) { … }` becomes one block a pass, with `i` a
//!   `const`. Drivers otherwise keep arrays that such loops index out of registers. The bounds are
//!   `+ - * /` expressions of literals and of constants declared on one line outside any block.

use std::collections::HashMap;
use std::hash::Hash;

use super::aliases;
use super::library::{self, uncommented};
use super::params::{Uniform, params};

/// As in `common.wgsl`.
pub const THREADS: usize = 256;
pub const MAX_AXES: usize = 32;
/// In our own kernels, binding 0 is `params`. Inputs count up from 1, and outputs from here.
pub const FIRST_OUTPUT_BINDING: usize = 100;

/// One variant of a kernel. Its fields are its compile-time choices, and its key in the cache.
pub trait Shader: Hash + Eq + Send + 'static {
    const NAME: &str;
    /// Its WGSL reads these as `params`, which is declared for it.
    type Params: Uniform;

    /// Whether to compile without naga's run-time checks, which slow the largest kernels.
    /// Such a shader must itself keep every index in bounds, end every loop and never divide by 0.
    fn is_unchecked(&self) -> bool {
        false
    }

    fn source(&self) -> Source;
}

params! {
    /// What every kernel has as `params.header`, before its own parameters.
    pub struct Header {
        /// For `opaque_bits` in `common.wgsl`.
        zero: u32,
        /// Not 0 if this is a later part of a dispatch that was split.
        first_workgroup: usize,
        /// The workgroups in a row of the grid.
        grid_width: usize,
    }
}

impl Header {
    /// The words of a dispatch with these `params`.
    pub fn followed_by(&self, params: &impl Uniform) -> Vec<u32> {
        let mut words = self.to_words();
        params.write(&mut words);
        words
    }
}

/// What is known of how a driver treats floats.
#[derive(Clone, Copy, Debug)]
pub enum Arithmetic {
    /// Its conversion to f16, and all that `guarded.wgsl` guards, follow IEEE 754.
    Ieee,
    Unknown,
    /// As `Unknown`, and its compiler regroups a program's sums and products.
    Regrouping,
}

pub struct Source {
    text: String,
    has_program: bool,
}

impl Source {
    pub fn new() -> Self {
        Self { text: include_str!("common.wgsl").into(), has_program: false }
    }

    pub fn include(mut self, code: &str) -> Self {
        self.text.push_str(code);
        self.text.push('\n');
        self
    }

    pub fn constant(self, name: &str, value: usize) -> Self {
        self.include(&format!("const {name} = {value}u;"))
    }

    pub fn flag(self, name: &str, value: bool) -> Self {
        self.include(&format!("const {name} = {value};"))
    }

    /// Declares the structs that `P` needs.
    pub fn declare<P: Uniform>(mut self) -> Self {
        P::declare(&mut self.text);
        self
    }

    /// Declares `params`, which has a [`Header`] and then the fields of `P`.
    pub fn with_params<P: Uniform>(self) -> Self {
        let binding = format!("@group(0) @binding(0) var<uniform> params: {};", P::WGSL_TYPE);
        let source = self.declare::<Header>().declare::<P>().include(&binding);
        let opening = format!("struct {} {{", P::WGSL_TYPE);
        let text = source.text.replacen(&opening, &format!("{opening} header: Header,"), 1);
        Self { text, ..source }
    }

    /// Includes `program.wgsl`.
    pub fn program(self) -> Self {
        Self { has_program: true, ..self }.include(include_str!("program/program.wgsl"))
    }

    /// Replaces those of `scalar/`'s functions that do not suit `arithmetic`.
    pub fn suited_to(self, arithmetic: Arithmetic) -> Self {
        match (arithmetic, self.has_program) {
            (Arithmetic::Ieee, false) => self.include(include_str!("native_math.wgsl")),
            (Arithmetic::Ieee, true) => self
                .include(include_str!("native_math.wgsl"))
                .include(include_str!("native_rounding.wgsl")),
            (Arithmetic::Regrouping, true) => self.include(include_str!("ungrouped.wgsl")),
            (Arithmetic::Regrouping, false) | (Arithmetic::Unknown, _) => self,
        }
    }

    /// Plain WGSL.
    pub fn render(&self) -> String {
        let (directives, mut code): (Vec<_>, Vec<_>) = uncommented(&self.text)
            .partition(|line| line.starts_with("enable ") || line.starts_with("diagnostic("));
        code.extend(library::needed_by(&code));
        let definitions = code.iter().filter_map(|line| {
            line.strip_prefix("const ")?.trim_end().strip_suffix(';')?.split_once(" = ")
        });
        let mut rendered = directives.join("\n");
        Constants(definitions.collect()).expand(&code.join("\n"), &mut rendered);
        aliases::spelled_out(&rendered)
    }
}

/// Each constant's defining expression. The files are ours, so a malformed one panics.
struct Constants<'a>(HashMap<&'a str, &'a str>);

impl Constants<'_> {
    fn expand(&self, mut code: &str, out: &mut String) {
        while let Some(at) = ["@if(", "@unroll "].iter().filter_map(|form| code.find(form)).min() {
            out.push_str(&code[..at]);
            let (head, body, mut rest) = split_block(&code[at..]);
            if let Some(flag) = head.strip_prefix("@if(") {
                let mut otherwise = "";
                if rest.trim_start().starts_with("@else") {
                    (_, otherwise, rest) = split_block(rest);
                }
                let flag = flag.trim_end_matches(')');
                let holds = flag.parse().unwrap_or_else(|_| self.0[flag] == "true");
                self.expand(if holds { body } else { otherwise }, out);
            } else {
                let clauses: Vec<_> =
                    head.trim_start_matches("@unroll for (var ").split(';').collect();
                let (counter, start) = clauses[0].split_once(" = ").expect("a counter's start");
                let (_, end) = clauses[1].split_once(" < ").expect("a counter's end");
                for value in self.evaluate(start)..self.evaluate(end) {
                    out.push_str(&format!("{{ const {counter} = {value}u;"));
                    self.expand(body, out);
                    out.push_str("}\n");
                }
            }
            code = rest;
        }
        out.push_str(code);
    }

    fn evaluate(&self, expression: &str) -> u32 {
        let expression = expression.trim();
        for operators in ["+-", "*/"] {
            let mut depth = 0;
            let last = expression.rmatch_indices(|c| {
                depth += i32::from(c == ')') - i32::from(c == '(');
                depth == 0 && operators.contains(c)
            });
            if let Some((at, operator)) = { last }.next() {
                let (a, b) =
                    (self.evaluate(&expression[..at]), self.evaluate(&expression[at + 1..]));
                return match operator {
                    "+" => a + b,
                    "-" => a - b,
                    "*" => a * b,
                    _ => a / b,
                };
            }
        }
        match expression.strip_prefix('(') {
            Some(inner) => self.evaluate(&inner[..inner.len() - 1]),
            None => expression
                .trim_end_matches('u')
                .parse()
                .unwrap_or_else(|_| self.evaluate(self.0[expression])),
        }
    }
}

/// Splits `head { body } rest` at the first brace and its partner.
fn split_block(code: &str) -> (&str, &str, &str) {
    let (head, tail) = code.split_once('{').expect("a block");
    let mut depth = 1;
    let end = tail.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    });
    let (body, rest) = tail.split_at(end.expect("a closed block"));
    (head.trim(), body, &rest[1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loops_unroll_and_branches_are_chosen() {
        let code = "const END = (N + 2u) * 3u / 4u - 1u; // 2\n\
                    @unroll for (var i = 0u; i < END; i++) { @if(ON) { on(i); } @else { off(); } }\n\
                    enable f16;";
        let source = Source { text: String::new(), has_program: false }
            .constant("N", 2)
            .flag("ON", true)
            .include(code);
        let rendered = source.render().replace(char::is_whitespace, "");
        assert!(rendered.starts_with("enablef16;"), "{rendered}");
        assert!(rendered.ends_with("-1u;{consti=0u;on(i);}{consti=1u;on(i);}"), "{rendered}");
    }
}
