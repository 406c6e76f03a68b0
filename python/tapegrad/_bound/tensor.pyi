# Written by python/write_stubs.py.
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

from .._core import Handle, Object
from .._dtypes import dtype
from .._generators import Generator
from .._results import Eigen, Histogram, LU, LeastSquares, MinMax, QR, ResultInfo, SVD, SignLogDet, ValuesIndices
from .._tensor import Tensor
from .._types import DeviceLike, Ints, Operand, Path

def zeros(*sizes: Ints, size: Ints | None = None, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Zeros. They take no memory until it is needed."""
def ones(*sizes: Ints, size: Ints | None = None, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Ones."""
def full(size: Ints, fill_value: Operand, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """`fill_value` at every position. Without a `dtype`, a float gives float32 and an integer
    int64."""
def zeros_like(input: Tensor, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Zeros with the shape of `input`, and by default its dtype and device."""
def ones_like(input: Tensor, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Ones with the shape of `input`, and by default its dtype and device."""
def full_like(input: Tensor, fill_value: Operand, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """`fill_value` in the shape of `input`, and by default in its dtype and on its device."""
def arange(start: float | None = None, end: float | None = None, step: float = 1, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """The values from `start` up to `end`, which is left out. One argument alone is the end."""
def linspace(start: float, end: float, steps: int, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
def eye(n: int, m: int | None = None, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """A matrix of `n` rows and `m` columns, with ones on its diagonal."""
def rand(*sizes: Ints, size: Ints | None = None, generator: Generator | None = None, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Values that are uniform in [0, 1)."""
def randn(*sizes: Ints, size: Ints | None = None, generator: Generator | None = None, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Standard normal values."""
def rand_like(input: Tensor, *, generator: Generator | None = None, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Values that are uniform in [0, 1), in the shape of `input`."""
def randn_like(input: Tensor, *, generator: Generator | None = None, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False) -> Tensor:
    """Standard normal values, in the shape of `input`."""
def randint_like(input: Tensor, low: int = 0, high: int | None = None, *, generator: Generator | None = None, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """Integers from `low` up to `high`, in the shape of `input`. One bound alone is the upper."""
def randperm(n: int, *, generator: Generator | None = None, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """The integers below `n`, in a random order."""
def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """Ones with the probabilities `input`, and otherwise zeros."""
def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None) -> Tensor:
    """Draws positions from each row of weights."""
def hann_window(window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """Hann's window."""
def hamming_window(window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """Hamming's window."""
def blackman_window(window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """Blackman's window."""
def bartlett_window(window_length: int, periodic: bool = True, *, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """Bartlett's window, which is a triangle."""
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, *, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """Kaiser's window."""
def abs(input: Tensor) -> Tensor:
    """The absolute value, or a complex number's modulus."""
def acos(input: Tensor) -> Tensor:
    """The inverse cosine."""
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
def angle(input: Tensor) -> Tensor:
    """A complex number's argument, from −π to π."""
def asin(input: Tensor) -> Tensor:
    """The inverse sine."""
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
def atan(input: Tensor) -> Tensor:
    """The inverse tangent."""
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
def ceil(input: Tensor) -> Tensor:
    """The least integer that is not less."""
def conj(input: Tensor) -> Tensor:
    """The complex conjugate."""
def cos(input: Tensor) -> Tensor:
    """The cosine."""
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine."""
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
def erf(input: Tensor) -> Tensor:
    """The error function."""
def erfc(input: Tensor) -> Tensor:
    """1 − erf(x), without the cancellation."""
def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`."""
def exp(input: Tensor) -> Tensor:
    """The exponential."""
def expm1(input: Tensor) -> Tensor:
    """exp(x) − 1, accurate near 0."""
def floor(input: Tensor) -> Tensor:
    """The greatest integer that is not greater."""
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
def isfinite(input: Tensor) -> Tensor:
    """Whether each value is neither infinite nor NaN."""
def isinf(input: Tensor) -> Tensor:
    """Whether each value is infinite."""
def isnan(input: Tensor) -> Tensor:
    """Whether each value is NaN."""
def lgamma(input: Tensor) -> Tensor:
    """The logarithm of the gamma function's absolute value."""
def log(input: Tensor) -> Tensor:
    """The natural logarithm."""
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
def log1p(input: Tensor) -> Tensor:
    """log(1 + x), accurate near 0."""
def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2."""
def logical_not(input: Tensor) -> Tensor:
    """Whether each value is zero."""
def reciprocal(input: Tensor) -> Tensor:
    """1 / x."""
def relu(input: Tensor) -> Tensor:
    """max(x, 0)."""
def rsqrt(input: Tensor) -> Tensor:
    """1 / sqrt(x)."""
def sgn(input: Tensor) -> Tensor:
    """x / |x|, and 0 at 0. It takes complex numbers too."""
def sigmoid(input: Tensor) -> Tensor:
    """1 / (1 + exp(−x))."""
def sign(input: Tensor) -> Tensor:
    """−1, 0 or 1."""
def signbit(input: Tensor) -> Tensor:
    """Whether each value is negative, or is −0."""
def sin(input: Tensor) -> Tensor:
    """The sine."""
def sinc(input: Tensor) -> Tensor:
    """sin(πx) / (πx)."""
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine."""
def sqrt(input: Tensor) -> Tensor:
    """The square root."""
def square(input: Tensor) -> Tensor:
    """x · x."""
def tan(input: Tensor) -> Tensor:
    """The tangent."""
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
def trunc(input: Tensor) -> Tensor:
    """The integer part."""
def atan2(input: Operand, other: Operand) -> Tensor:
    """The angle of the point (`other`, `input`)."""
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """`input & other`."""
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`."""
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """`input | other`."""
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`."""
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """`input ^ other`."""
def copysign(input: Operand, other: Operand) -> Tensor:
    """The size of `input`, with the sign of `other`."""
def eq(input: Operand, other: Operand) -> Tensor:
    """`input == other`."""
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`."""
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder that has the sign of `input`."""
def ge(input: Operand, other: Operand) -> Tensor:
    """`input >= other`."""
def gt(input: Operand, other: Operand) -> Tensor:
    """`input > other`."""
def igamma(input: Operand, other: Operand) -> Tensor:
    """The regularised lower incomplete gamma function."""
def igammac(input: Operand, other: Operand) -> Tensor:
    """1 − igamma(input, other), without the cancellation."""
def le(input: Operand, other: Operand) -> Tensor:
    """`input <= other`."""
def logaddexp(input: Operand, other: Operand) -> Tensor:
    """log(exp(input) + exp(other)), without overflow."""
def lt(input: Operand, other: Operand) -> Tensor:
    """`input < other`."""
def maximum(input: Operand, other: Operand) -> Tensor:
    """The greater of each pair, or NaN if either is."""
def minimum(input: Operand, other: Operand) -> Tensor:
    """The lesser of each pair, or NaN if either is."""
def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
def ne(input: Operand, other: Operand) -> Tensor:
    """`input != other`."""
def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, which has the sign of `other`."""
def xlogy(input: Operand, other: Operand) -> Tensor:
    """input · log(other), and 0 where `input` is."""
def add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input + alpha * other`."""
def sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Tensor:
    """`input - alpha * other`."""
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`, rounded down if `rounding_mode` is "floor", and towards zero if it is
    "trunc"."""
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`."""
def neg(input: Tensor) -> Tensor:
    """`-input`."""
def bitwise_not(input: Tensor) -> Tensor:
    """`~input`."""
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest multiple of 10 to the power of `-decimals`. A tie goes to the even one."""
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Whether both of each pair are other than zero."""
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Whether either of each pair is other than zero."""
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Whether exactly one of each pair is other than zero."""
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each value raised to `min`, and then lowered to `max`."""
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Each value raised to `min`."""
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Each value lowered to `max`."""
def nan_to_num(input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replaces NaN, ∞ and −∞: by default with 0 and the dtype's extremes."""
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """log(p / (1 − p)), where p is `input` kept `eps` away from 0 and 1."""
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`th derivative of `digamma`."""
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether each pair is equal, or finite and within `atol + rtol * abs(other)`."""
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds for every pair. It waits for the device."""
def isin(elements: Operand, test_elements: Operand, *, invert: bool = False) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """Complex numbers, from their two parts."""
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Complex numbers, from their moduli and their arguments."""
def real(input: Tensor) -> Tensor:
    """The real part."""
def imag(input: Tensor) -> Tensor:
    """The imaginary part."""
def view_as_real(input: Tensor) -> Tensor:
    """The two parts of complex numbers, along a new last axis."""
def view_as_complex(input: Tensor) -> Tensor:
    """Complex numbers, from their two parts along the last axis."""
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For each element of `index`, the value at its own coordinates, but at the position that it
    holds along `dim`."""
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, where the other axes broadcast. Without `dim`, both are flattened."""
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The positions of `dim` that `index` lists."""
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1) -> Tensor:
    """Adds `alpha * source` where `index_select` would read."""
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Writes `source` where `index_select` would read."""
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Writes `value` where `index_select` would read."""
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Operand) -> Tensor:
    """Adds `src` where `gather` would read."""
def scatter_reduce(input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True) -> Tensor:
    """Combines `src` where `gather` would read, by "sum", "prod", "mean", "amax" or "amin"."""
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`value` where `mask` holds."""
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The values of `source` in turn, where `mask` holds."""
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the values where `mask` holds. It waits for their number."""
def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each value other than zero. It waits for their number."""
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`input @ other`. The axes before the last two broadcast, and a vector counts as a row or a
    column."""
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The product of each value of one vector with each of the other."""
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product."""
def dot_general(input: Tensor, other: Tensor, contracted: tuple[Ints, Ints], batch: tuple[Ints, Ints] = ((), ())) -> Tensor:
    """JAX's contraction. `contracted` and `batch` each pair a list of the axes of `input` with one
    of `other`."""
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X with A · X = `input`, where `input2` is the Cholesky factor of A."""
def sum(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The sum over `dim`, or of all values. That of integers or bools is int64."""
def mean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The mean over `dim`, or of all values. That of integers or bools is float32."""
def prod(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None) -> Tensor:
    """The product over `dim`, or of all values."""
def amax(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The greatest value over `dim`. Equal ones share its gradient."""
def amin(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The least value over `dim`. Equal ones share its gradient."""
def argmax(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first greatest value, or of the first NaN."""
def argmin(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first least value, or of the first NaN."""
def all(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether all values over `dim` are other than zero."""
def any(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether any value over `dim` is other than zero."""
def logsumexp(input: Tensor, dim: Ints | None, keepdim: bool = False) -> Tensor:
    """log(sum(exp(input))) over `dim`, without overflow."""
def var(input: Tensor, dim: Ints | None = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: int | None = None) -> Tensor:
    """The sum of squared deviations over `dim`, divided by their count less `correction`. That is
    1 by default."""
def std(input: Tensor, dim: Ints | None = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: int | None = None) -> Tensor:
    """The square root of `var`."""
def quantile(input: Tensor, q: Operand, dim: Ints | None = None, keepdim: bool = False, *, interpolation: str = "linear") -> Tensor:
    """The value that the share `q` of the others lie below, by linear interpolation. The axis of a
    tensor `q` comes first."""
def nanquantile(input: Tensor, q: Operand, dim: Ints | None = None, keepdim: bool = False, *, interpolation: str = "linear") -> Tensor:
    """`quantile` of the values that are not NaN."""
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesIndices:
    """The `k`th least value along `dim`, counted from 1, and its position."""
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
def cumsum(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """The running sum along `dim`."""
def cumprod(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """The running product along `dim`."""
def cummax(input: Tensor, dim: int) -> ValuesIndices:
    """The greatest value so far along `dim`, and its position."""
def cummin(input: Tensor, dim: int) -> ValuesIndices:
    """The least value so far along `dim`, and its position."""
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """The running `logsumexp` along `dim`."""
def diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None) -> Tensor:
    """Each value less the one before it, `n` times over. `prepend` and `append` are joined on
    first."""
def softmax(input: Tensor, dim: int, dtype: dtype | None = None) -> Tensor:
    """exp(input), scaled to a sum of 1 along `dim`."""
def log_softmax(input: Tensor, dim: int, dtype: dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> ValuesIndices:
    """The values sorted along `dim`, and where each came from. It is always stable, and NaN is the
    greatest."""
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that `sort` gives."""
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesIndices:
    """The `k` largest or smallest values along `dim`, and their positions. They are always sorted."""
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many values lie in each of `bins` equal parts from `min` to `max`, or of their own range
    if those are equal."""
def corrcoef(input: Tensor) -> Tensor:
    """The correlation of each two rows."""
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm of the difference between each row of `x1` and each of `x2`."""
def reshape(input: Tensor, *shape: Ints) -> Tensor:
    """The same values in row-major order, in another shape. One size may be −1."""
def permute(input: Tensor, *dims: Ints) -> Tensor:
    """The axes in the order `dims`."""
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swaps two axes."""
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix."""
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the axes from `start_dim` to `end_dim`, both included."""
def unflatten(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    """Splits `dim` into axes of these `sizes`. One may be −1."""
def squeeze(input: Tensor, dim: Ints | None = None) -> Tensor:
    """Removes the axes of size one, or only those among `dim`."""
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Adds an axis of size one at `dim`."""
def broadcast_to(input: Tensor, size: Ints) -> Tensor:
    """Repeats the axes of size one, and adds others in front, to give the shape `size`."""
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` positions of `dim`, from `start`."""
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """One position of `dim`, which is removed."""
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonals of the matrices in `dim1` and `dim2`, along a new last axis."""
def detach(input: Tensor) -> Tensor:
    """The same values, without their history."""
def clone(input: Tensor) -> Tensor:
    """The same values, in a tensor that can be written to by itself. Gradients pass through.
    Nothing is copied."""
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` parts along `dim`, of equal size but for the last."""
def split_with_sizes(input: Tensor, split_sizes: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Parts of these sizes along `dim`."""
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Each position of `dim`, which is removed."""
def flip(input: Tensor, *axes: Ints, dims: Ints | None = None) -> Tensor:
    """Reverses the axes that are written out, or named as `dims`."""
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Moves the values along `dims`, or in row-major order. Those that leave at one end enter at
    the other."""
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros above the given diagonal, in the matrices of the last two axes."""
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros below the given diagonal, in the matrices of the last two axes."""
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along an axis that they have."""
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
def unravel_index(indices: Tensor, shape: Ints) -> tuple[Tensor, ...]:
    """For row-major positions in `shape`, the coordinate along each axis."""
