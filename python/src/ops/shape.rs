//! Views, joins and rearrangements.

use tapegrad::Tensor;

use crate::argument::{Dims, Ints, Sizes, Spread};
use crate::failure::require;
use crate::output::Tuple;

functions! { TENSOR:
    /// The same values in row-major order, in another shape. One size may be −1.
    fn reshape(input: Tensor, shape: Spread<Ints>) -> Tensor as view { input.reshape(shape.0.0) }

    /// The axes in the order `dims`.
    fn permute(input: Tensor, dims: Spread<Ints>) -> Tensor as view { input.permute(dims.0.0) }

    /// Swaps two axes.
    fn transpose(input: Tensor, dim0: isize, dim1: isize) -> Tensor as view {
        input.transpose(dim0, dim1)
    }

    /// The transpose of a matrix.
    fn t(input: Tensor) -> Tensor as view { input.t() }

    /// Merges the axes from `start_dim` to `end_dim`, both included.
    fn flatten(input: Tensor, start_dim: isize = 0, end_dim: isize = -1) -> Tensor as view {
        input.flatten(start_dim, end_dim)
    }

    /// Splits `dim` into axes of these `sizes`. One may be −1.
    fn unflatten(input: Tensor, dim: isize, sizes: Ints) -> Tensor as view {
        input.unflatten(dim, sizes.0)
    }

    /// Removes the axes of size one, or only those among `dim`.
    fn squeeze(input: Tensor, dim: Dims = None) -> Tensor as view { input.squeeze(dim.of(&input)) }

    /// Adds an axis of size one at `dim`.
    fn unsqueeze(input: Tensor, dim: isize) -> Tensor as view { input.unsqueeze(dim) }

    /// Repeats the axes of size one, and adds others in front, to give the shape `size`.
    fn broadcast_to(input: Tensor, size: Ints) -> Tensor as view { input.expand(size.0) }

    /// `length` positions of `dim`, from `start`.
    fn narrow(input: Tensor, dim: isize, start: isize, length: usize) -> Tensor as view {
        input.narrow(dim, start, length)
    }

    /// One position of `dim`, which is removed.
    fn select(input: Tensor, dim: isize, index: isize) -> Tensor as view {
        input.select(dim, index)
    }

    /// The diagonals of the matrices in `dim1` and `dim2`, along a new last axis.
    fn diagonal(
        input: Tensor, offset: isize = 0, dim1: isize = 0, dim2: isize = 1,
    ) -> Tensor as view {
        input.diagonal(offset, dim1, dim2)
    }

    /// The same values, without their history.
    fn detach(input: Tensor) -> Tensor as view { input.detach() }

    /// The same values, in a tensor that can be written to by itself. Gradients pass through.
    /// Nothing is copied.
    fn clone(input: Tensor) -> Tensor {
        // Ops, so that it has a gradient of its own, and none under `no_grad`.
        input.unsqueeze(0).squeeze(0)
    }

    /// At most `chunks` parts along `dim`, of equal size but for the last.
    fn chunk(input: Tensor, chunks: usize, dim: isize = 0) -> Tuple<Tensor> as view {
        Tuple(input.chunk(chunks, dim))
    }

    /// Parts of these sizes along `dim`.
    fn split_with_sizes(
        input: Tensor, split_sizes: Sizes, dim: isize = 0,
    ) -> Tuple<Tensor> as view {
        Tuple(input.split_with_sizes(split_sizes.0, dim))
    }

    /// Each position of `dim`, which is removed.
    fn unbind(input: Tensor, dim: isize = 0) -> Tuple<Tensor> as view { Tuple(input.unbind(dim)) }

    /// Reverses the axes that are written out, or named as `dims`.
    fn flip(input: Tensor, axes: Spread<Ints>; dims: Option<Ints> = None) -> Tensor {
        input.flip(dims.unwrap_or(axes.0).0)
    }

    /// Moves the values along `dims`, or in row-major order. Those that leave at one end enter at
    /// the other.
    fn roll(input: Tensor, shifts: Ints, dims: Option<Ints> = None) -> Tensor {
        match dims.filter(|dims| !dims.0.is_empty()) {
            Some(dims) => input.roll(shifts.0, dims.0),
            None => input.reshape(input.numel()).roll(shifts.0, 0).reshape(input.shape()),
        }
    }

    /// Zeros above the given diagonal, in the matrices of the last two axes.
    fn tril(input: Tensor, diagonal: isize = 0) -> Tensor { input.tril(diagonal) }

    /// Zeros below the given diagonal, in the matrices of the last two axes.
    fn triu(input: Tensor, diagonal: isize = 0) -> Tensor { input.triu(diagonal) }

    /// Joins tensors along an axis that they have.
    fn cat(tensors: Vec<Tensor>, dim: isize = 0) -> Tensor { Tensor::cat(&tensors, dim) }

    /// Joins tensors of one shape along a new axis.
    fn stack(tensors: Vec<Tensor>, dim: isize = 0) -> Tensor { Tensor::stack(&tensors, dim) }

    /// For row-major positions in `shape`, the coordinate along each axis.
    fn unravel_index(indices: Tensor, shape: Sizes) -> Tuple<Tensor> {
        Tuple(indices.unravel_index(shape.0))
    }
}

functions! { METHODS:
    /// Repeats the axes of size one, and adds others in front. A size of −1 keeps its axis as it
    /// is.
    fn expand(input: Tensor, sizes: Spread<Ints>) -> Tensor as view { input.expand(sizes.0.0) }

    /// The whole tensor, so many times along each axis.
    fn repeat(input: Tensor, repeats: Spread<Sizes>) -> Tensor { input.repeat(repeats.0.0) }

    /// Each window of `size` positions along `dimension`, their starts `step` apart. A new last
    /// axis runs along each.
    fn unfold(input: Tensor, dimension: isize, size: usize, step: usize) -> Tensor as view {
        input.unfold(dimension, size, step)
    }

    /// The same values, in row-major order in memory. No op needs that.
    fn contiguous(input: Tensor) -> Tensor { input.contiguous() }
}

functions! { PRIMITIVES:
    fn split(input: Tensor, size: usize, dim: isize) -> Tuple<Tensor> as view {
        Tuple(input.split(size, dim))
    }
    fn tensor_split(input: Tensor, sections: usize, dim: isize) -> Tuple<Tensor> as view {
        Tuple(input.tensor_split(sections, dim))
    }
    fn diag_embed(input: Tensor) -> Tensor { input.diag_embed() }
    fn block_diag(tensors: Vec<Tensor>) -> Tensor { Tensor::block_diag(&tensors) }
    fn repeat_interleave(input: Tensor, repeats: usize, dim: isize) -> Tensor {
        input.repeat_interleave(repeats, dim)
    }

    fn repeat_interleave_by(
        input: Tensor, repeats: Tensor, dim: isize, output_size: usize,
    ) -> Tensor {
        require(input.ndim() > 0, "repeat_interleave: a scalar has no axis")?;
        input.repeat_interleave_by(&repeats, dim, output_size)
    }
}
