//! The primitives behind views that pick distinct positions, and behind writing to those positions.
//! Each is the other's derivative.

use smallvec::SmallVec;

use crate::Tensor;
use crate::autograd::{Form, Mapped, OnComplex, Primitive, Saved, apply};
use crate::ir::{Dims, Layout};
use crate::tensor::Array;

/// `len` positions of `axis`, from `start`, `step` apart.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Window {
    pub axis: usize,
    pub start: usize,
    pub len: usize,
    pub step: usize,
}

impl Window {
    pub fn new(axis: usize, start: usize, len: usize) -> Self {
        Self { axis, start, len, step: 1 }
    }
}

#[derive(Clone)]
pub(in crate::ops) enum ViewKind {
    Windows(SmallVec<[Window; 2]>),
    Flip(Dims),
    Diagonal(usize, usize),
}

impl FromIterator<Window> for ViewKind {
    fn from_iter<I: IntoIterator<Item = Window>>(windows: I) -> Self {
        Self::Windows(windows.into_iter().collect())
    }
}

impl Tensor {
    #[track_caller]
    pub(in crate::ops) fn viewed(&self, kind: ViewKind) -> Self {
        let is_whole = |window: &Window| window.len == self.shape()[window.axis];
        match &kind {
            ViewKind::Windows(windows) if windows.iter().all(is_whole) => self.unchanged(),
            _ => apply(View { kind, rank: self.ndim() }, &[self]),
        }
    }

    /// This tensor, but with `values` written into the view that `kind` describes, whose shape they have.
    #[track_caller]
    pub(in crate::ops) fn assigned(&self, kind: ViewKind, values: &Self) -> Self {
        apply(Assign(View { kind, rank: self.ndim() }), &[self, values])
    }
}

/// A view of the last `rank` axes, so that it applies to a batch unchanged.
#[derive(Clone)]
struct View {
    kind: ViewKind,
    rank: usize,
}

impl View {
    fn of(&self, whole: &Layout) -> Layout {
        let first = whole.shape.len() - self.rank;
        match &self.kind {
            ViewKind::Windows(windows) => windows.iter().fold(whole.clone(), |layout, window| {
                layout.slice(first + window.axis, window.start, window.len, window.step)
            }),
            ViewKind::Flip(axes) => {
                axes.iter().fold(whole.clone(), |layout, axis| layout.flip(first + axis))
            }
            ViewKind::Diagonal(rows, columns) => whole.diagonal(first + rows, first + columns),
        }
    }
}

impl Primitive for View {
    fn name(&self) -> &'static str {
        match self.kind {
            ViewKind::Windows(_) => "slice",
            ViewKind::Flip(_) => "flip",
            ViewKind::Diagonal(..) => "diagonal",
        }
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].view(self.of(inputs[0].layout()))
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, _: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        match self.kind {
            ViewKind::Flip(_) => apply(self.clone(), &[grad]),
            _ => apply(Assign(self.clone()), &[&grad.zeros_of(saved.input_shape(0)), grad]),
        }
    }

    fn form(&self, _: usize, (grad, _): (&Array, Option<&Form>), saved: &Saved) -> Option<Form> {
        let (ViewKind::Windows(windows), shape) = (&self.kind, saved.input_shape(0)) else {
            return None;
        };
        let mut spans = SmallVec::from_iter(shape.iter().map(|&size| 0..size));
        for &Window { axis, start, len, step } in windows {
            spans[shape.len() - self.rank + axis] = start..start + len.checked_sub(1)? * step + 1;
        }
        Some(Form::Window { values: grad.clone(), window: self.of(&Layout::dense(shape)), spans })
    }

    fn jvp(&self, _: usize, tangent: &Tensor, _: &Saved) -> Tensor {
        apply(self.clone(), &[tangent])
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        apply(self.clone(), &[inputs[0].value])
    }
}

#[derive(Clone)]
struct Assign(View);

impl Assign {
    /// The op with `value` as one input, and zeros as the other.
    fn with_only(&self, input: usize, value: &Tensor, saved: &Saved) -> Tensor {
        let zeros = &value.zeros_of(saved.input_shape(1 - input));
        apply(self.clone(), &if input == 0 { [value, zeros] } else { [zeros, value] })
    }
}

impl Primitive for Assign {
    fn name(&self) -> &'static str {
        "slice_assign"
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        inputs[0].overwritten(|whole| self.0.of(whole), inputs[1])
    }

    fn on_complex(&self) -> OnComplex {
        OnComplex::ByParts
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        if input == 0 { self.with_only(0, grad, saved) } else { apply(self.0.clone(), &[grad]) }
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        self.with_only(input, tangent, saved)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let batched = Mapped::all_batched(inputs);
        apply(self.clone(), &[&batched[0], &batched[1]])
    }
}
