//! Reductions, scans, sorts and statistics.

use tapegrad::{DType, Tensor, Unique};

use crate::argument::Dims;
use crate::call::interruptibly;
use crate::failure::{Result, require};
use crate::operand::Operand;

fn cast(input: Tensor, dtype: Option<DType>) -> Tensor {
    dtype.iter().fold(input, |input, &dtype| input.to_dtype(dtype))
}

/// `reduce` over `dim`, which with `keepdim` stays with a size of one. The result may have other
/// axes in front.
pub fn over(
    input: &Tensor,
    dim: &Dims,
    keepdim: bool,
    reduce: impl FnOnce(&Tensor, Vec<isize>) -> Tensor,
) -> Tensor {
    let axes = dim.of(input);
    let result = reduce(input, axes.clone());
    if !keepdim || input.ndim() == 0 {
        return result;
    }
    let mut shape = input.shape().to_vec();
    axes.iter().for_each(|axis| shape[axis.rem_euclid(input.ndim() as isize) as usize] = 1);
    result.reshape([&result.shape()[..result.ndim() + axes.len() - input.ndim()], &shape].concat())
}

/// Values along `dim` and their positions, each with that axis again if `keepdim`.
fn keeping(
    input: &Tensor,
    dim: isize,
    keepdim: bool,
    (values, indices): (Tensor, Tensor),
) -> (Tensor, Tensor) {
    [values, indices].map(|own| over(input, &Dims(Some(vec![dim])), keepdim, |_, _| own)).into()
}

fn correction_of(unbiased: Option<bool>, correction: Option<usize>) -> Result<usize> {
    require(unbiased.is_none() || correction.is_none(), "give either unbiased or correction")?;
    Ok(correction.unwrap_or(unbiased.unwrap_or(true).into()))
}

functions! { TENSOR:
    /// The sum over `dim`, or of all values. That of integers or bools is int64.
    fn sum(
        input: Tensor, dim: Dims = None, keepdim: bool = False; dtype: Option<DType> = None,
    ) -> Tensor {
        cast(over(&cast(input, dtype), &dim, keepdim, Tensor::sum), dtype)
    }

    /// The mean over `dim`, or of all values. That of integers or bools is float32.
    fn mean(
        input: Tensor, dim: Dims = None, keepdim: bool = False; dtype: Option<DType> = None,
    ) -> Tensor {
        over(&cast(input, dtype), &dim, keepdim, Tensor::mean)
    }

    /// The product over `dim`, or of all values.
    fn prod(
        input: Tensor, dim: Dims = None, keepdim: bool = False; dtype: Option<DType> = None,
    ) -> Tensor {
        cast(over(&cast(input, dtype), &dim, keepdim, Tensor::prod), dtype)
    }

    /// The greatest value over `dim`. Equal ones share its gradient.
    fn amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor {
        over(&input, &dim, keepdim, Tensor::max)
    }

    /// The least value over `dim`. Equal ones share its gradient.
    fn amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor {
        over(&input, &dim, keepdim, Tensor::min)
    }

    /// The position of the first greatest value, or of the first NaN.
    fn argmax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor {
        over(&input, &dim, keepdim, Tensor::argmax)
    }

    /// The position of the first least value, or of the first NaN.
    fn argmin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor {
        over(&input, &dim, keepdim, Tensor::argmin)
    }

    /// Whether all values over `dim` are other than zero.
    fn all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor {
        over(&input, &dim, keepdim, Tensor::all)
    }

    /// Whether any value over `dim` is other than zero.
    fn any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor {
        over(&input, &dim, keepdim, Tensor::any)
    }

    /// log(sum(exp(input))) over `dim`, without overflow.
    fn logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor {
        over(&input, &dim, keepdim, Tensor::logsumexp)
    }

    /// The sum of squared deviations over `dim`, divided by their count less `correction`. That is
    /// 1 by default.
    fn var(
        input: Tensor, dim: Dims = None, unbiased: Option<bool> = None, keepdim: bool = False;
        correction: Option<usize> = None,
    ) -> Tensor {
        let correction = correction_of(unbiased, correction)?;
        over(&input, &dim, keepdim, |input, axes| input.var(axes, correction))
    }

    /// The square root of `var`.
    fn std(
        input: Tensor, dim: Dims = None, unbiased: Option<bool> = None, keepdim: bool = False;
        correction: Option<usize> = None,
    ) -> Tensor {
        let correction = correction_of(unbiased, correction)?;
        over(&input, &dim, keepdim, |input, axes| input.std(axes, correction))
    }

    /// The value that the share `q` of the others lie below, by linear interpolation. The axis of a
    /// tensor `q` comes first.
    fn quantile(
        input: Tensor, q: Operand, dim: Dims = None, keepdim: bool = False;
        interpolation: String = "linear",
    ) -> Tensor {
        require(interpolation == "linear", "quantile: interpolation must be 'linear'")?;
        over(&input, &dim, keepdim, |input, axes| with!(q => input.quantile(q, axes)))
    }

    /// `quantile` of the values that are not NaN.
    fn nanquantile(
        input: Tensor, q: Operand, dim: Dims = None, keepdim: bool = False;
        interpolation: String = "linear",
    ) -> Tensor {
        require(interpolation == "linear", "nanquantile: interpolation must be 'linear'")?;
        over(&input, &dim, keepdim, |input, axes| with!(q => input.nanquantile(q, axes)))
    }

    /// The `k`th least value along `dim`, counted from 1, and its position.
    fn kthvalue(
        input: Tensor, k: usize, dim: isize = -1, keepdim: bool = False,
    ) -> (Tensor, Tensor) as ValuesIndices {
        keeping(&input, dim, keepdim, input.kthvalue(k, dim))
    }

    /// The sum of a matrix's diagonal.
    fn trace(input: Tensor) -> Tensor { input.trace() }

    /// The running sum along `dim`.
    fn cumsum(input: Tensor, dim: isize; dtype: Option<DType> = None) -> Tensor {
        cast(cast(input, dtype).cumsum(dim), dtype)
    }

    /// The running product along `dim`.
    fn cumprod(input: Tensor, dim: isize; dtype: Option<DType> = None) -> Tensor {
        cast(cast(input, dtype).cumprod(dim), dtype)
    }

    /// The greatest value so far along `dim`, and its position.
    fn cummax(input: Tensor, dim: isize) -> (Tensor, Tensor) as ValuesIndices { input.cummax(dim) }

    /// The least value so far along `dim`, and its position.
    fn cummin(input: Tensor, dim: isize) -> (Tensor, Tensor) as ValuesIndices { input.cummin(dim) }

    /// The running `logsumexp` along `dim`.
    fn logcumsumexp(input: Tensor, dim: isize) -> Tensor { input.logcumsumexp(dim) }

    /// Each value less the one before it, `n` times over. `prepend` and `append` are joined on
    /// first.
    fn diff(
        input: Tensor, n: usize = 1, dim: isize = -1, prepend: Option<Tensor> = None,
        append: Option<Tensor> = None,
    ) -> Tensor {
        let parts = Vec::from_iter([prepend, Some(input.clone()), append].into_iter().flatten());
        if n == 0 || parts.len() == 1 {
            input.diff(n, dim)
        } else {
            Tensor::cat(&parts, dim).diff(n, dim)
        }
    }

    /// exp(input), scaled to a sum of 1 along `dim`.
    fn softmax(input: Tensor, dim: isize, dtype: Option<DType> = None) -> Tensor {
        cast(input, dtype).softmax(dim)
    }

    /// The logarithm of `softmax`, without its underflow.
    fn log_softmax(input: Tensor, dim: isize, dtype: Option<DType> = None) -> Tensor {
        cast(input, dtype).log_softmax(dim)
    }

    /// The values sorted along `dim`, and where each came from. It is always stable, and NaN is the
    /// greatest.
    fn sort(
        input: Tensor, dim: isize = -1, descending: bool = False, stable: bool = True,
    ) -> (Tensor, Tensor) as ValuesIndices {
        _ = stable;
        input.sort(dim, descending)
    }

    /// The positions that `sort` gives.
    fn argsort(
        input: Tensor, dim: isize = -1, descending: bool = False, stable: bool = True,
    ) -> Tensor {
        _ = stable;
        input.argsort(dim, descending)
    }

    /// The `k` largest or smallest values along `dim`, and their positions. They are always sorted.
    fn topk(
        input: Tensor, k: usize, dim: isize = -1, largest: bool = True, sorted: bool = True,
    ) -> (Tensor, Tensor) as ValuesIndices {
        _ = sorted;
        input.topk(k, dim, largest)
    }

    /// How many values lie in each of `bins` equal parts from `min` to `max`, or of their own range
    /// if those are equal.
    fn histc(input: Tensor, bins: usize = 100, min: f64 = 0, max: f64 = 0) -> Tensor {
        input.histc(bins, min, max)
    }

    /// The correlation of each two rows.
    fn corrcoef(input: Tensor) -> Tensor { input.corrcoef() }

    /// The `p`-norm of the difference between each row of `x1` and each of `x2`.
    fn cdist(x1: Tensor, x2: Tensor, p: f64 = 2.0) -> Tensor { x1.cdist(&x2, p) }
}

functions! { PRIMITIVES:
    fn median(input: Tensor, dim: Dims, keepdim: bool) -> Tensor {
        over(&input, &dim, keepdim, Tensor::median)
    }
    fn nanmedian(input: Tensor, dim: Dims, keepdim: bool) -> Tensor {
        over(&input, &dim, keepdim, Tensor::nanmedian)
    }
    fn cov(input: Tensor, correction: usize) -> Tensor { input.cov(correction) }
    fn bincount(input: Tensor, size: usize) -> Tensor { input.bincount(size) }
    fn histogram(input: Tensor, edges: Tensor, weight: Option<Tensor>) -> Tensor {
        input.histogram(&edges, weight.as_ref())
    }
    fn searchsorted(sorted_sequence: Tensor, input: Tensor, right: bool) -> Tensor {
        sorted_sequence.searchsorted(&input, right)
    }

    /// The values, the place of each of the input's among them, and their counts.
    fn unique(input: Tensor, is_consecutive: bool, dim: Option<isize>) -> (Tensor, Tensor, Tensor) {
        let Unique { values, inverse, counts, .. } = interruptibly(|| match dim {
            Some(dim) => input.unique_dim(dim),
            None if is_consecutive => input.unique_consecutive(),
            None => input.unique(),
        })?;
        (values, inverse, counts)
    }
}
