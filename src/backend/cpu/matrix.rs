//! Strided matrices, and their product on one thread through the `gemm` crate.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::cast_slice_mut;
use faer::{MatMut, MatRef};
use gemm_common::Parallelism;

use super::loops::vectorized;
use super::scalar::Real;
use super::{elements, zip_strided};
use crate::backend::Input;
use crate::ir::Layout;

/// `gemm` sums its matrix-vector products in one chain, whose error grows with its length.
const CHUNK: usize = 1 << 12;
/// `gemm` packs a transposed right operand one element at a time. It gets panels of at most this
/// shape instead, which stay in the cache.
const PANEL: [usize; 2] = [512, 256];
/// A transposition moves squares with this side. A thinner product is not worth one.
const TILE: usize = 8;

thread_local! {
    static PANEL_WORDS: RefCell<Vec<u64>> = RefCell::new(vec![0; PANEL[0] * PANEL[1]]);
}

/// The sizes m, n and k. Then the product, whether to add to it, and both operands, each matrix with its
/// strides across and down. Then the factors of the old and the new product, and what to conjugate.
#[rustfmt::skip]
type Kernel<T> = unsafe fn(
    usize, usize, usize,
    *mut T, isize, isize, bool,
    *const T, isize, isize,
    *const T, isize, isize,
    T, T, bool, bool, bool, Parallelism,
);

pub(super) trait Gemm: Sized {
    /// The quickest for this processor.
    fn kernel() -> Kernel<Self>;
}

impl Gemm for f32 {
    fn kernel() -> Kernel<Self> {
        gemm_f32::gemm::f32::get_gemm_fn()
    }
}

impl Gemm for f64 {
    fn kernel() -> Kernel<Self> {
        gemm_f64::gemm::f64::get_gemm_fn()
    }
}

/// Part of a row-major matrix, which nothing else can reach.
pub(super) struct Window<'a, T> {
    first: *mut T,
    shape: [usize; 2],
    /// How far apart its rows lie.
    pitch: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for an exclusive borrow of its elements.
unsafe impl<T: Send> Send for Window<'_, T> {}

impl<'a, T> Window<'a, T> {
    pub fn new(data: &'a mut [T], shape @ [rows, columns]: [usize; 2], pitch: usize) -> Self {
        assert!(columns <= pitch && (rows - 1) * pitch + columns <= data.len());
        Self { first: data.as_mut_ptr(), shape, pitch, borrow: PhantomData }
    }

    pub fn as_faer(&mut self) -> MatMut<'_, T> {
        let [rows, columns] = self.shape;
        // SAFETY: the window stands for an exclusive borrow of just these elements, and its rows do not overlap.
        unsafe { MatMut::from_raw_parts_mut(self.first, rows, columns, self.pitch as isize, 1) }
    }

    fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.shape[0]);
        // SAFETY: the row lies within the window, which stands for an exclusive borrow of its elements.
        unsafe { std::slice::from_raw_parts_mut(self.first.add(row * self.pitch), self.shape[1]) }
    }

    /// Cuts it into windows of at most this shape, each with its rows and its columns.
    pub fn tiles(self, tile: [usize; 2]) -> impl Iterator<Item = ([Range<usize>; 2], Self)> {
        let Self { first, shape, pitch, borrow } = self;
        pieces(shape[0], tile[0]).flat_map(move |rows| {
            pieces(shape[1], tile[1]).map(move |columns| {
                let first = first.wrapping_add(rows.start * pitch + columns.start);
                let window = Self { first, shape: [rows.len(), columns.len()], pitch, borrow };
                ([rows.clone(), columns], window)
            })
        })
    }
}

fn pieces(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}

/// A matrix within a buffer.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, T> {
    pub data: &'a [T],
    pub start: usize,
    pub shape: [usize; 2],
    pub strides: [isize; 2],
}

impl<'a, T: Real> Matrix<'a, T> {
    /// The last two axes of `input`, at this distance from its first element.
    pub fn within(input: &'a Input, distance: isize) -> Self {
        let Layout { shape, strides, offset } = input.layout;
        let split = shape.len() - 2;
        Self {
            data: elements(input.buffer()),
            start: offset.wrapping_add_signed(distance),
            shape: [shape[split], shape[split + 1]],
            strides: [strides[split], strides[split + 1]],
        }
    }

    pub fn dense(data: &'a [T], columns: usize) -> Self {
        let (shape, strides) = ([data.len() / columns, columns], [columns as isize, 1]);
        Self { data, start: 0, shape, strides }
    }

    pub fn t(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Self { shape: [columns, rows], strides: [across, down], ..self }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        Self { start: self.position(rows.start, 0), shape: [rows.len(), self.shape[1]], ..self }
    }

    pub fn columns(self, columns: Range<usize>) -> Self {
        self.t().rows(columns).t()
    }

    pub fn as_faer(self) -> MatRef<'a, T> {
        assert!(self.is_in_bounds());
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        // SAFETY: its corners, and so all its elements, lie within `data`, which is borrowed for as long.
        unsafe {
            MatRef::from_raw_parts(self.data.as_ptr().add(self.start), rows, columns, down, across)
        }
    }

    pub fn at(&self, row: usize, column: usize) -> T {
        self.data[self.position(row, column)]
    }

    fn position(&self, row: usize, column: usize) -> usize {
        let distance = row as isize * self.strides[0] + column as isize * self.strides[1];
        self.start.wrapping_add_signed(distance)
    }

    fn is_in_bounds(&self) -> bool {
        let [down, across] = self.shape.map(|size| size - 1);
        let corners = [[0, 0], [down, 0], [0, across], [down, across]];
        corners.iter().all(|&[row, column]| self.position(row, column) < self.data.len())
    }

    /// Writes or adds `self · other` to `product`. Nothing is empty.
    pub fn multiply(self, other: Self, mut product: Window<T>, adds: bool) {
        let ([m, k], n) = (self.shape, other.shape[1]);
        let is_transposed = other.strides[0] == 1 && other.strides[1] != 1;
        if is_transposed && (3..2 * TILE).contains(&m) && k.min(n) >= 2 * TILE {
            return self.multiply_few_rows(other, product, adds);
        }
        if !is_transposed || m.min(k).min(n) < 2 * TILE {
            for terms in pieces(k, CHUNK) {
                let adds = adds || terms.start > 0;
                self.columns(terms.clone()).gemm(other.rows(terms), &mut product, adds);
            }
            return;
        }
        PANEL_WORDS.with_borrow_mut(|words| {
            for ([_, columns], mut product) in product.tiles([m, PANEL[1]]) {
                for terms in pieces(k, k.div_ceil(k.div_ceil(PANEL[0])).next_multiple_of(TILE)) {
                    let panel = &mut cast_slice_mut(words)[..terms.len() * columns.len()];
                    other.rows(terms.clone()).columns(columns.clone()).transpose_into(panel);
                    let (panel, adds) =
                        (Matrix::dense(panel, columns.len()), adds || terms.start > 0);
                    self.columns(terms).gemm(panel, &mut product, adds);
                }
            }
        });
    }

    /// Too few rows repay no transposition of `other`. So this transposes them, and then their product.
    fn multiply_few_rows(self, other: Self, product: Window<T>, adds: bool) {
        let [m, k] = self.shape;
        PANEL_WORDS.with_borrow_mut(|words| {
            let (rows, sums) = cast_slice_mut::<_, T>(words).split_at_mut(m * CHUNK);
            for ([_, columns], mut product) in product.tiles([m, CHUNK]) {
                let sums = &mut sums[..columns.len() * m];
                for terms in pieces(k, CHUNK) {
                    let rows = &mut rows[..terms.len() * m];
                    for (term, out) in terms.clone().zip(rows.chunks_exact_mut(m)) {
                        (0..).zip(out).for_each(|(row, out)| *out = self.at(row, term));
                    }
                    let (left, window) = (
                        other.t().rows(columns.clone()),
                        &mut Window::new(sums, [columns.len(), m], m),
                    );
                    left.columns(terms.clone()).gemm(
                        Matrix::dense(rows, m),
                        window,
                        terms.start > 0,
                    );
                }
                for row in 0..m {
                    for (out, sums) in product.row(row).iter_mut().zip(sums.chunks_exact(m)) {
                        *out = if adds { *out + sums[row] } else { sums[row] };
                    }
                }
            }
        });
    }

    /// Copies it to `out`, row by row.
    pub fn copy_into(self, out: &mut [T]) {
        if self.strides[0] == 1 {
            return self.transpose_into(out);
        }
        for (row, out) in out.chunks_mut(self.shape[1]).enumerate() {
            zip_strided(out, self.data, self.position(row, 0), self.strides[1], |out, x| *out = x);
        }
    }

    /// Copies a matrix whose columns are contiguous to `out`, row by row.
    fn transpose_into(self, out: &mut [T]) {
        let [rows, columns] = self.shape;
        let whole = self.shape.map(|size| size / TILE * TILE);
        vectorized(
            #[inline(always)]
            || {
                for left in (0..whole[1]).step_by(TILE) {
                    let sources: [&[[T; TILE]]; TILE] = std::array::from_fn(|column| {
                        self.data[self.position(0, left + column)..][..rows].as_chunks().0
                    });
                    for (block, out) in out.chunks_exact_mut(TILE * columns).enumerate() {
                        let mut tile = [[T::zero(); TILE]; TILE];
                        for (column, source) in tile.iter_mut().zip(sources) {
                            *column = source[block];
                        }
                        for row in 0..TILE {
                            let out = &mut out[row * columns + left..][..TILE];
                            for (out, column) in out.iter_mut().zip(&tile) {
                                *out = column[row];
                            }
                        }
                    }
                }
            },
        );
        for (row, out) in out.chunks_mut(columns).enumerate() {
            let rest = if row < whole[0] { whole[1] } else { 0 }..columns;
            rest.for_each(|column| out[column] = self.at(row, column));
        }
    }

    fn gemm(self, other: Matrix<T>, product: &mut Window<T>, adds: bool) {
        let ([m, k], n) = (self.shape, other.shape[1]);
        assert!(self.is_in_bounds() && other.is_in_bounds());
        assert!(other.shape[0] == k && product.shape == [m, n]);
        // The kernel wants the product's columns contiguous, so it computes the transposed one.
        let (left, right) = (other.t(), self.t());
        let (left, right) = match left.strides[1] < 0 {
            // The same terms, in the order in which `gemm` itself would pass them.
            true => (left.t().upside_down().t(), right.upside_down()),
            false => (left, right),
        };
        // SAFETY: the assertions keep the operands within their slices, and the product within its
        // window, which nothing else can reach.
        #[rustfmt::skip]
        unsafe {
            T::kernel()(
                n, m, k,
                product.first, product.pitch as isize, 1, adds,
                left.data.as_ptr().add(left.start), left.strides[1], left.strides[0],
                right.data.as_ptr().add(right.start), right.strides[1], right.strides[0],
                T::one(), T::one(), false, false, false, Parallelism::None,
            );
        };
    }

    fn upside_down(self) -> Self {
        let [down, across] = self.strides;
        Self { start: self.position(self.shape[0] - 1, 0), strides: [-down, across], ..self }
    }
}
