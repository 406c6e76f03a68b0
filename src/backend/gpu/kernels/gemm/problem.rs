//! A batch of products, as all routes see it.

use crate::backend::gpu::kernels::common::Splits;
use crate::backend::gpu::runtime::GpuBuffer;
use crate::backend::gpu::shader::{Source, Width, quad_aligned};
use crate::ir::{DType, Layout, Walk};

/// Bounds the error of one chain of sums, and its loop: lavapipe cuts long ones short.
pub(super) const MAX_CHUNK: usize = 1 << 14;

/// A or B, seen as lines that run along k: the rows of A, or the columns of B.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub buffer: &'a GpuBuffer,
    /// Whether it holds f16 rather than f32.
    pub in_halves: bool,
    pub offset: usize,
    pub lines: usize,
    pub line_stride: isize,
    pub k_stride: isize,
    /// Whether its memory runs along k, rather than across the lines.
    pub along_k: bool,
    /// Once it is packed: where its lines' scales start, and how far apart those of its matrices are.
    pub scales: Option<[usize; 2]>,
}

pub(super) struct Problem<'a> {
    pub operands: [Operand<'a>; 2],
    pub k: usize,
    /// The batch axes, with the strides of A and of B.
    pub batch: Walk,
}

impl<'a> Problem<'a> {
    pub fn new(inputs: [(&'a GpuBuffer, &Layout, DType); 2]) -> Self {
        let [a, b] = inputs.map(|(_, layout, _)| layout);
        let axes = a.shape.len() - 2;
        let operand = |side: usize| {
            let (buffer, layout, dtype) = inputs[side];
            let (lines, k) = (axes + side, axes + 1 - side);
            let [line_stride, k_stride] = [lines, k].map(|axis| layout.broadcast_stride(axis));
            Operand {
                buffer,
                in_halves: dtype == DType::F16,
                offset: layout.offset,
                lines: layout.shape[lines],
                line_stride,
                k_stride,
                along_k: line_stride == 0 || k_stride != 0 && k_stride.abs() <= line_stride.abs(),
                scales: None,
            }
        };
        Self {
            operands: [0, 1].map(operand),
            k: a.shape[axes + 1],
            batch: Walk::new(&a.shape[..axes], [&a.strides[..axes], &b.strides[..axes]]),
        }
    }

    pub fn m(&self) -> usize {
        self.operands[0].lines
    }

    pub fn n(&self) -> usize {
        self.operands[1].lines
    }

    /// Elements of C, over the whole batch.
    pub fn count(&self) -> usize {
        self.batch.count() * self.m() * self.n()
    }

    pub fn multiply_adds(&self) -> usize {
        self.count().saturating_mul(self.k)
    }

    /// How many tiles of this size cover C.
    pub fn tiles(&self, [rows, columns]: [usize; 2]) -> usize {
        self.batch.count() * self.m().div_ceil(rows) * self.n().div_ceil(columns)
    }

    /// k in about `wanted` parts, or as many more as it needs, each a multiple of `depth` long.
    pub fn splits(&self, wanted: usize, depth: usize) -> Splits {
        Splits::new(self.k, wanted.max(self.k.div_ceil(MAX_CHUNK)), depth)
    }

    /// Whether a side is f16 in aligned octets, which the tensor cores can take as it lies.
    pub fn is_in_octets(&self, side: usize) -> bool {
        let operand = &self.operands[side];
        let (near, far) = operand.near_and_far_strides();
        operand.in_halves
            && near == 1
            && far >= 0
            && operand.offset.is_multiple_of(8)
            && self.batch.strides[side].iter().chain([&far]).all(|stride| stride % 8 == 0)
    }

    /// How to read the operands: in quads where they are aligned along the axis that memory runs along.
    pub fn reads(&self) -> Reads {
        let in_quads = |side: usize| {
            let operand = &self.operands[side];
            let (near, far) = operand.near_and_far_strides();
            near == 1 && quad_aligned(operand.offset, self.batch.strides[side].iter().chain([&far]))
        };
        Reads {
            along_k: self.operands.map(|operand| operand.along_k),
            in_quads: [0, 1].map(in_quads),
            in_halves: self.operands.map(|operand| operand.in_halves),
        }
    }

    /// How the tiled kernels store C.
    pub fn store_width(&self) -> Width {
        if self.n().is_multiple_of(4) { Width::Quad } else { Width::One }
    }
}

impl Operand<'_> {
    /// The last position of its buffer.
    pub fn last(&self) -> usize {
        self.buffer.capacity as usize / if self.in_halves { 2 } else { 4 } - 1
    }

    fn near_and_far_strides(&self) -> (isize, isize) {
        if self.along_k {
            (self.k_stride, self.line_stride)
        } else {
            (self.line_stride, self.k_stride)
        }
    }
}

/// The choices of `matmul_operands.wgsl`, for A and for B.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Reads {
    pub along_k: [bool; 2],
    pub in_quads: [bool; 2],
    pub in_halves: [bool; 2],
}

impl Source {
    /// The flags `A_{name}` and `B_{name}`.
    pub(super) fn flags(self, name: &str, [a, b]: [bool; 2]) -> Self {
        self.flag(&format!("A_{name}"), a).flag(&format!("B_{name}"), b)
    }

    pub(super) fn operands(self, reads: Reads) -> Self {
        let side = |letter, name| {
            include_str!("strided.wgsl").replace("LETTER", letter).replace("NAME", name)
        };
        self.flags("ALONG_K", reads.along_k)
            .flags("QUADS", reads.in_quads)
            .flags("HALVES", reads.in_halves)
            .include(&side("A", "a"))
            .include(&side("B", "b"))
            .include(include_str!("loader.wgsl"))
    }
}
