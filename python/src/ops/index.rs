//! Reading and writing by position.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PySlice};
use tapegrad::{ScatterReduction, Slice, Tensor};

use crate::argument::{arguments, choose, mismatch};
use crate::call::interruptibly;
use crate::operand::Operand;

arguments! {
    Slice: "object", |object| if object.is_none() {
        Ok(Slice::NEW_AXIS)
    } else if object.is_instance_of::<PyEllipsis>() {
        Ok(Slice::ELLIPSIS)
    } else if object.is_instance_of::<PySlice>() {
        let py = object.py();
        let part = |name| Option::<isize>::convert(&object.getattr(name)?);
        let start = part(intern!(py, "start"))?.unwrap_or(0);
        let stop = part(intern!(py, "stop"))?.unwrap_or(isize::MAX);
        Ok(Slice::from(start..stop).step(part(intern!(py, "step"))?.unwrap_or(1)))
    } else if object.is_instance_of::<PyBool>() {
        Err(mismatch())
    } else {
        isize::convert(object).map(Slice::from)
    };
}

/// `None` keeps an axis whole.
fn borrowed(indices: &[Option<Tensor>]) -> Vec<Option<&Tensor>> {
    indices.iter().map(Option::as_ref).collect()
}

functions! { TENSOR:
    /// For each element of `index`, the value at its own coordinates, but at the position that it
    /// holds along `dim`.
    fn gather(input: Tensor, dim: isize, index: Tensor) -> Tensor { input.gather(dim, &index) }

    /// `gather`, where the other axes broadcast. Without `dim`, both are flattened.
    fn take_along_dim(input: Tensor, indices: Tensor, dim: Option<isize> = None) -> Tensor {
        match dim {
            Some(dim) => input.take_along_dim(&indices, dim),
            None => input.flatten(0, -1).take_along_dim(&indices.flatten(0, -1), 0),
        }
    }

    /// The positions of `dim` that `index` lists.
    fn index_select(input: Tensor, dim: isize, index: Tensor) -> Tensor {
        input.index_select(dim, &index)
    }

    /// Adds `alpha * source` where `index_select` would read.
    fn index_add(
        input: Tensor, dim: isize, index: Tensor, source: Tensor; alpha: Operand = 1,
    ) -> Tensor {
        let source =
            if matches!(alpha, Operand::Int(1)) { source } else { with!(alpha => source * alpha) };
        input.index_add(dim, &index, &source)
    }

    /// Writes `source` where `index_select` would read.
    fn index_copy(input: Tensor, dim: isize, index: Tensor, source: Tensor) -> Tensor {
        input.index_copy(dim, &index, &source)
    }

    /// Writes `value` where `index_select` would read.
    fn index_fill(input: Tensor, dim: isize, index: Tensor, value: Operand) -> Tensor {
        let value = value.converted(input.dtype());
        with!(value => input.index_fill(dim, &index, value))
    }

    /// Adds `src` where `gather` would read.
    fn scatter_add(input: Tensor, dim: isize, index: Tensor, src: Operand) -> Tensor {
        with!(src => input.scatter_add(dim, &index, src))
    }

    /// Combines `src` where `gather` would read, by "sum", "prod", "mean", "amax" or "amin".
    fn scatter_reduce(
        input: Tensor, dim: isize, index: Tensor, src: Tensor, reduce: String;
        include_self: bool = True,
    ) -> Tensor {
        use ScatterReduction::*;
        let reductions =
            [("sum", Sum), ("prod", Prod), ("mean", Mean), ("amax", Max), ("amin", Min)];
        input.scatter_reduce(
            dim,
            &index,
            &src,
            choose("reduce", &reduce, &reductions)?,
            include_self,
        )
    }

    /// `value` where `mask` holds.
    fn masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor {
        let value = value.converted(input.dtype());
        with!(value => input.masked_fill(&mask, value))
    }

    /// The values of `source` in turn, where `mask` holds.
    fn masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor {
        input.masked_scatter(&mask, &source)
    }

    /// A vector of the values where `mask` holds. It waits for their number.
    fn masked_select(input: Tensor, mask: Tensor) -> Tensor {
        interruptibly(|| input.masked_select(&mask))?
    }

    /// A row of coordinates for each value other than zero. It waits for their number.
    fn argwhere(input: Tensor) -> Tensor { interruptibly(|| input.nonzero())? }
}

functions! { PRIMITIVES:
    fn take_slice(input: Tensor, entries: Vec<Slice>) -> Tensor as view { input.slice(entries) }
    fn index(input: Tensor, indices: Vec<Option<Tensor>>) -> Tensor {
        input.index(&borrowed(&indices))
    }

    fn slice_assign(input: Tensor, entries: Vec<Slice>, values: Operand) -> Tensor {
        with!(values => input.slice_assign(entries, values))
    }

    fn index_put(
        input: Tensor, indices: Vec<Option<Tensor>>, values: Operand, accumulate: bool,
    ) -> Tensor {
        with!(values => input.index_put(&borrowed(&indices), values, accumulate))
    }

    fn scatter(input: Tensor, dim: isize, index: Tensor, src: Operand) -> Tensor {
        with!(src => input.scatter(dim, &index, src))
    }

    fn where(condition: Tensor, input: Operand, other: Operand) -> Tensor {
        with!(input => with!(other => condition.where_(input, other)))
    }
}
