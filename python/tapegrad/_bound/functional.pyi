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

def hardsigmoid(input: Tensor) -> Tensor:
    """clamp(x / 6 + 1/2, 0, 1)."""
def hardswish(input: Tensor) -> Tensor:
    """x · hardsigmoid(x)."""
def mish(input: Tensor) -> Tensor:
    """x · tanh(softplus(x))."""
def relu6(input: Tensor) -> Tensor:
    """clamp(x, 0, 6)."""
def selu(input: Tensor) -> Tensor:
    """The scaled exponential linear unit."""
def silu(input: Tensor) -> Tensor:
    """x · sigmoid(x)."""
def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """x above 0, and otherwise `alpha` · (exp(x) − 1)."""
def leaky_relu(input: Tensor, negative_slope: Operand = 0.01) -> Tensor:
    """x above 0, and otherwise `negative_slope` · x. The slope may be a tensor that broadcasts."""
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x · Φ(x), or with `approximate="tanh"` the approximation of GPT-2."""
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """clamp(x, `min_val`, `max_val`)."""
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), without its underflow."""
def softplus(input: Tensor, beta: float = 1.0, threshold: float | None = None) -> Tensor:
    """log(1 + exp(`beta` · x)) / `beta`, which cannot overflow. It is x where `beta` · x is over a
    given `threshold`."""
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """silu(`gate`) · `up`."""
def gumbel_softmax(logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1, generator: Generator | None = None) -> Tensor:
    """A sample from the relaxed categorical distribution of `logits`. If `hard`, it is one-hot but
    keeps that gradient."""
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
def dropout(input: Tensor, p: float = 0.5, training: bool = True, *, generator: Generator | None = None) -> Tensor:
    """Zeroes each value with probability `p`, and scales the others to keep the mean."""
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, *, generator: Generator | None = None) -> Tensor:
    """`dropout` of whole channels of `[batch, channels, length]`."""
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, *, generator: Generator | None = None) -> Tensor:
    """`dropout` of whole channels of `[batch, channels, height, width]`."""
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, *, generator: Generator | None = None) -> Tensor:
    """`dropout` of whole channels of `[batch, channels, depth, height, width]`."""
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = 1, eps: float = 1e-12) -> Tensor:
    """Divides by the `p`-norm over `dim`, or by `eps` if that is more."""
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `dim`."""
def layer_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Gives the last axes a mean of 0 and a variance of 1, and then scales and shifts them."""
def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Gives the last axes a mean square of 1, and then scales them. `eps` is by default that of
    float32, or of float64."""
def group_norm(input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Gives each group of channels of each example a mean of 0 and a variance of 1, and then
    scales and shifts each channel."""
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The row of `weight` for each index. That of `padding_idx` gets no gradient."""
def embedding_bag(input: Tensor, weight: Tensor, offsets: Tensor | None = None, *, mode: str = "mean", per_sample_weights: Tensor | None = None, padding_idx: int | None = None) -> Tensor:
    """The "sum", "mean" or "max" of the rows of `weight` in each bag: a row of `input`, or a run
    that starts at an offset."""
def scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = True, key_padding_mask: Tensor | None = None, sliding_window: int | None = None, documents: Tensor | None = None, soft_cap: float | None = None, first_query: int | None = None, generator: Generator | None = None) -> Tensor:
    """Attention of `query [.., heads, queries, size]` to `key` and `value`, which may have fewer heads.

    `attn_mask` is true where a query sees a key, or else is added to the scores. `key_padding_mask` is true at
    padding. `sliding_window` hides keys that are so far away, `documents` numbers the texts that share a row,
    `soft_cap` bounds the scores, and `first_query` is the first query's position among the keys."""
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared error."""
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute error."""
def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """The squared error over 2 · `beta` within `beta` of the target, and the absolute error less
    half of that beyond."""
def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error within `delta` of the target, and a line beyond."""
def cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0) -> Tensor:
    """The cross-entropy of logits `[batch, classes, ..]` with labels, or with probabilities of
    their shape."""
def linear_cross_entropy(input: Tensor, linear_weight: Tensor, target: Tensor, *, linear_bias: Tensor | None = None, weight: Tensor | None = None, ignore_index: int | None = None, reduction: str = "mean", label_smoothing: float = 0.0) -> Tensor:
    """An output layer and its `cross_entropy` in one, which never holds all the logits."""
def nll_loss(input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean") -> Tensor:
    """Minus the log-probability of each label."""
def binary_cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean") -> Tensor:
    """The cross-entropy of probabilities."""
def binary_cross_entropy_with_logits(input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean", pos_weight: Tensor | None = None) -> Tensor:
    """`binary_cross_entropy` of the sigmoid of `input`, without its rounding."""
def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """The divergence of the log-probabilities `input` from `target`. Its true mean is the
    reduction "batchmean"."""
def gaussian_nll_loss(input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> Tensor:
    """Minus the log-density of `target`, under normal distributions with the means `input`."""
def poisson_nll_loss(input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, *, eps: float = 1e-8, reduction: str = "mean") -> Tensor:
    """Minus the log-probability of the counts `target`, under Poisson distributions."""
def margin_ranking_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean") -> Tensor:
    """How far `input1` falls short of beating `input2` by `margin` where `target` is 1, and the
    reverse where it is −1."""
def cosine_embedding_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean") -> Tensor:
    """1 less the cosine of each pair where `target` is 1, and its excess over `margin` where that
    is −1."""
def triplet_margin_loss(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2.0, *, swap: bool = False, reduction: str = "mean") -> Tensor:
    """How far `positive` falls short of being nearer to `anchor` than `negative` is, by `margin`."""
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints | str = 0, dilation: Ints = 1, groups: int = 1, *, padding_mode: str = "zeros") -> Tensor:
    """A convolution of `[batch, channels, ..]` with `weight [out, channels / groups, ..]`.
    `padding` may be "same" or "valid"."""
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1) -> Tensor:
    """A transposed convolution of `[batch, channels, ..]` with `weight [channels, out /
    groups, ..]`."""
def max_pool1d(input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False) -> Tensor:
    """The greatest value of each window."""
def avg_pool1d(input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True) -> Tensor:
    """The mean of each window."""
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints | str = 0, dilation: Ints = 1, groups: int = 1, *, padding_mode: str = "zeros") -> Tensor:
    """A convolution of `[batch, channels, ..]` with `weight [out, channels / groups, ..]`.
    `padding` may be "same" or "valid"."""
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1) -> Tensor:
    """A transposed convolution of `[batch, channels, ..]` with `weight [channels, out /
    groups, ..]`."""
def max_pool2d(input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False) -> Tensor:
    """The greatest value of each window."""
def avg_pool2d(input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True) -> Tensor:
    """The mean of each window."""
def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints | str = 0, dilation: Ints = 1, groups: int = 1, *, padding_mode: str = "zeros") -> Tensor:
    """A convolution of `[batch, channels, ..]` with `weight [out, channels / groups, ..]`.
    `padding` may be "same" or "valid"."""
def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1) -> Tensor:
    """A transposed convolution of `[batch, channels, ..]` with `weight [channels, out /
    groups, ..]`."""
def max_pool3d(input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False) -> Tensor:
    """The greatest value of each window."""
def avg_pool3d(input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True) -> Tensor:
    """The mean of each window."""
def adaptive_max_pool1d(input: Tensor, output_size: int | Sequence[int | None] | None) -> Tensor:
    """The greatest value of each of the windows that give `output_size`."""
def adaptive_avg_pool1d(input: Tensor, output_size: int | Sequence[int | None] | None) -> Tensor:
    """The mean of each of the windows that give `output_size`."""
def adaptive_max_pool2d(input: Tensor, output_size: int | Sequence[int | None] | None) -> Tensor:
    """The greatest value of each of the windows that give `output_size`."""
def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None] | None) -> Tensor:
    """The mean of each of the windows that give `output_size`."""
def adaptive_max_pool3d(input: Tensor, output_size: int | Sequence[int | None] | None) -> Tensor:
    """The greatest value of each of the windows that give `output_size`."""
def adaptive_avg_pool3d(input: Tensor, output_size: int | Sequence[int | None] | None) -> Tensor:
    """The mean of each of the windows that give `output_size`."""
def pad(input: Tensor, pad: Ints, mode: str = "constant", value: float | None = None) -> Tensor:
    """Pads by pairs of widths, starting with the last axis. `mode` is "constant", "reflect",
    "replicate" or "circular"."""
def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """The patches of `[batch, channels, height, width]`, as `[batch, channels · taps, patches]`."""
def fold(input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1) -> Tensor:
    """Adds up the patches that `unfold` would take from an image of `output_size`."""
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turns channels into pixels."""
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Undoes `pixel_shuffle`."""
def grid_sample(input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None) -> Tensor:
    """Samples an image at the points of `grid`, whose coordinates run from −1 to 1."""
def affine_grid(theta: Tensor, size: Ints, align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that applies the affine maps `theta` to images of the shape
    `size`."""
