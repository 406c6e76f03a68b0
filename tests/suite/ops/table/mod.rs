//! The op table: a row for each op, and the checks that every row goes through.

mod answers;
mod arrangement_rows;
mod complex;
mod complex_rows;
mod coverage;
mod debugging;
mod derivatives;
mod fft_rows;
#[cfg(target_family = "wasm")]
#[allow(dead_code, reason = "only `web/tests` calls it")]
pub mod in_browser;
mod linalg_rows;
mod loss_rows;
mod rows;
mod samples;
mod spatial_rows;
mod special_rows;
mod spellings;
mod statistics_rows;
mod values;

use std::panic::Location;

use tapegrad::prelude::*;

#[cfg(target_family = "wasm")]
use self::in_browser::chosen_rows;
use self::samples::Input;
pub use self::samples::upstream;
use crate::support::*;

/// Relative to the largest expected value.
const TOLERANCE: f64 = 3e-6;

type Op = Box<dyn Fn(&[Tensor]) -> Tensor>;

struct Row {
    /// The op's name, and after a colon what sets this row apart from its others.
    name: &'static str,
    inputs: Vec<Input>,
    /// The same op in PyTorch, over the inputs `a`, `b`, `c` and `d`.
    torch: &'static str,
    op: Op,
    bad: Vec<Bad>,
    tolerance: f64,
    traits: Vec<Trait>,
}

/// A call that must panic, or whose result must be an error to read.
struct Bad {
    message: &'static str,
    call: Op,
    is_fault: bool,
    location: &'static Location<'static>,
}

#[derive(Clone, Copy, PartialEq)]
enum Trait {
    /// It maps each element by itself, so it is also tried on a grid of extreme values.
    Pointwise,
    /// Its sample lies on a kink, where finite differences say nothing.
    Kinked,
    /// Its input only names a device, or must hold these very values: no variants are derived.
    Fixed,
    /// Its result's shape depends on the data, so `vmap` must refuse it.
    Ragged,
    /// Unlike PyTorch on the CPU, it refuses integers.
    FloatsOnly,
    /// It gives f32 or c64 for halves.
    Widens,
    /// It differs from PyTorch on the samples whose names start so. `docs/pytorch.md` says how.
    Unlike(&'static str),
}

/// A row of an op with `N` inputs.
struct Builder<const N: usize>(Row);

fn row<const N: usize>(
    name: &'static str,
    inputs: [Input; N],
    torch: &'static str,
    op: fn(&[Tensor; N]) -> Tensor,
) -> Builder<N> {
    let (inputs, op) = (inputs.into(), boxed(op));
    Builder(Row { name, inputs, torch, op, bad: vec![], tolerance: TOLERANCE, traits: vec![] })
}

/// The row of a factorisation or a transform, in f32 at least. Where a NaN or an infinity lands in those depends on the
/// algorithm.
fn mixing<const N: usize>(
    name: &'static str,
    inputs: [Input; N],
    torch: &'static str,
    op: fn(&[Tensor; N]) -> Tensor,
) -> Builder<N> {
    row(name, inputs, torch, op).is(Trait::Widens).is(Trait::Unlike("nan")).is(Trait::Unlike("inf"))
}

fn boxed<const N: usize>(op: fn(&[Tensor; N]) -> Tensor) -> Op {
    Box::new(move |inputs| as_reals(&op(inputs.try_into().unwrap())))
}

/// A function for each row: the compiler takes minutes over one that builds them all.
macro_rules! rows_of {
    ($($row:expr,)*) => { [$((|| $row.0) as fn() -> Row),*].iter().map(|row| row()).collect() };
}
use rows_of;

fn table() -> Vec<Row> {
    let families = [rows::table, complex_rows::table, fft_rows::table, linalg_rows::table];
    let more = [
        special_rows::table,
        statistics_rows::table,
        arrangement_rows::table,
        spatial_rows::table,
        loss_rows::table,
    ];
    families.into_iter().chain(more).flat_map(|part| part()).collect()
}

/// The parts' values, last part first, so that a wrong cut shows.
#[track_caller]
fn joined(parts: Vec<Tensor>) -> Tensor {
    Tensor::cat(&parts.iter().rev().map(|part| part.flatten(0, -1)).collect::<Vec<_>>(), 0)
}

impl<const N: usize> Builder<N> {
    #[track_caller]
    fn refuses(mut self, message: &'static str, call: fn(&[Tensor; N]) -> Tensor) -> Self {
        let (call, location) = (boxed(call), Location::caller());
        self.0.bad.push(Bad { message, call, is_fault: false, location });
        self
    }

    #[track_caller]
    fn faults(mut self, message: &'static str, call: fn(&[Tensor; N]) -> Tensor) -> Self {
        let (call, location) = (boxed(call), Location::caller());
        self.0.bad.push(Bad { message, call, is_fault: true, location });
        self
    }

    fn is(mut self, quality: Trait) -> Self {
        self.0.traits.push(quality);
        self
    }

    /// For statistics of random draws, which PyTorch's own draws match only so far.
    fn within(self, tolerance: f64) -> Self {
        Self(Row { tolerance, ..self.0 }).is(Trait::Fixed)
    }
}

impl Row {
    fn op_name(&self) -> &'static str {
        self.name.split(':').next().unwrap()
    }

    fn is(&self, quality: Trait) -> bool {
        self.traits.contains(&quality)
    }
}

/// `TAPEGRAD_ROWS` keeps only the rows whose names contain it.
#[cfg(not(target_family = "wasm"))]
fn chosen_rows() -> Vec<Row> {
    let (wanted, mut rows) = (std::env::var("TAPEGRAD_ROWS").unwrap_or_default(), table());
    rows.retain(|row| row.name.contains(&wanted));
    assert!(!rows.is_empty(), "TAPEGRAD_ROWS is {wanted:?}, which is in the name of no row");
    rows
}

/// Checks every chosen row on every device, and then reports all that failed.
///
/// Fused, each row has shaders of its own, and lavapipe would take half an hour over them. So there
/// the ops run one by one, unless `check` turns fusion on.
fn for_each_row(devices: impl IntoIterator<Item = Device>, check: impl Fn(&Row, &Device)) {
    let (rows, mut failures) = (chosen_rows(), Vec::new());
    for device in devices {
        let fuses = !is_software(&device);
        for row in &rows {
            if let Err(Panic { message, place, .. }) =
                caught(|| tapegrad::with_fusion(fuses, || check(row, &device)))
            {
                failures.push(format!("{} on {device}: {message} ({place})", row.name));
            }
        }
    }
    assert!(failures.is_empty(), "{} rows failed:\n{}", failures.len(), failures.join("\n"));
}

/// [`for_each_row`] on both devices, for a check with many shaders a row. Lavapipe takes a sample.
fn for_most_rows(check: impl Fn(&Row, &Device)) {
    const ONE_IN: usize = 8;
    let rows_seen = std::cell::Cell::new(0usize);
    for_each_row(both(), |row, device| {
        if !is_software(device) || rows_seen.replace(rows_seen.get() + 1).is_multiple_of(ONE_IN) {
            check(row, device);
        }
    });
}
