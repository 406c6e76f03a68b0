"""The functions behind the layers and the losses, as in `torch.nn.functional`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _arrays, _dtypes, _writing
from .._bound import functional as bound
from .._bound import linalg, primitive
from .._bound import tensor as ops
from .._bound.functional import *  # noqa: F403
from .._bound.tensor import log_softmax as log_softmax
from .._bound.tensor import sigmoid as sigmoid
from .._bound.tensor import softmax as softmax
from .._bound.tensor import tanh as tanh
from .._exports import export_definitions
from .._ops._arguments import as_list
from .._ops.products import einsum
from .._tensor import Tensor

if TYPE_CHECKING:
    from .._types import Ints


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return input.relu_() if inplace and not _writing.is_view(input) else ops.relu(input)


def celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, scaled so that its derivative is continuous."""
    return bound.elu(input / alpha) * alpha


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu`, with one slope or one for each channel."""
    return bound.leaky_relu(input, weight.reshape([-1] + [1] * (input.ndim - 2) if weight.numel() != 1 else []))


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of zero, and otherwise x."""
    return ops.masked_fill(input, abs(input) <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Moves each value `lambd` towards zero, and no further."""
    return input - ops.clamp(input, -lambd, lambd)


def tanhshrink(input: Tensor) -> Tensor:
    """x − tanh(x)."""
    return input - tanh(input)


def threshold(input: Tensor, threshold: float, value: float) -> Tensor:
    """x above `threshold`, and otherwise `value`."""
    return ops.masked_fill(input, input <= threshold, value)


def softmin(input: Tensor, dim: int, dtype: _dtypes.dtype | None = None) -> Tensor:
    """`softmax` of −x."""
    return softmax(-input, dim, dtype)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """1 at each label along a new last axis, and otherwise 0. Without `num_classes` it waits for the greatest."""
    return primitive.one_hot(tensor, operator.index(ops.amax(tensor)) + 1 if num_classes == -1 else num_classes)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x₁ᵀ · W · x₂ + b, for each matrix W of `weight`."""
    product = einsum("...i,oij,...j->...o", input1, weight, input2)
    return product if bias is None else product + bias


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    return linalg.vector_norm(x1 - x2 + eps, p, -1, keepdim)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleaves the channels of the groups."""
    return ops.clone(input.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalises each channel: in `training` by the batch's statistics, which it adds to the running ones in place."""
    if running_mean is None or running_var is None:
        if not training or running_mean is not running_var:
            raise ValueError("batch_norm: needs both running statistics, or in training neither")
        return primitive.batch_norm(input, None, weight, bias, True, momentum, eps)
    running = running_mean, running_var
    mean, var = (own if own._handle.is_state else Tensor._holding(primitive.new_buffer(own)) for own in running)
    output = primitive.batch_norm(input, (mean, var), weight, bias, training, momentum, eps)
    for own, buffer in zip(running, (mean, var), strict=True):
        if training and own is not buffer:
            own._assign(buffer)
    return output


def instance_norm(
    input: Tensor, *, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Normalises each channel of each example. It keeps no running statistics."""
    if math.prod(input.shape[2:]) == 1:
        raise ValueError(f"instance_norm: needs more than one value a channel, but the input is {input.shape}")
    return bound.group_norm(input, input.size(1), weight, bias, eps)


def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the axes after the channels, to `size` or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
    """
    axes = input.ndim - 2
    if (size is None) == (scale_factor is None) or not 1 <= axes <= 3:
        raise ValueError("interpolate: needs either size or scale_factor, and an input of 3 to 5 axes")
    given = as_list(scale_factor if size is None else size)
    given *= axes if len(given) == 1 else 1
    if len(given) != axes:
        raise ValueError(f"interpolate: {given} does not fit the {axes} spatial axes of shape {input.shape}")
    sizes = [math.floor(own * factor) for own, factor in zip(input.shape[2:], given, strict=True)]
    sizes, factors = (given, []) if size is not None else (sizes, [] if recompute_scale_factor else given)
    if mode == "area":
        return (bound.adaptive_avg_pool1d, bound.adaptive_avg_pool2d, bound.adaptive_avg_pool3d)[axes - 1](input, sizes)
    return primitive.interpolate(input, sizes, factors, mode, bool(align_corners), antialias)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The loss of connectionist temporal classification, for `[time, batch, classes]` and padded `targets`."""
    steps, lengths = (_arrays.asarray(own, device=log_probs.device) for own in (input_lengths, target_lengths))
    return primitive.ctc_loss(log_probs, targets, steps, lengths, blank, reduction, zero_infinity)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be one of 'mean', 'sum', 'none', not {reduction!r}")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _expect_one_shape(loss: str, input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(f"{loss}: the shapes {input.shape} and {target.shape} differ")


def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The logistic loss, for targets of 1 and −1."""
    _expect_one_shape("soft_margin_loss", input, target)
    return _reduced(bound.softplus(-input * target), reduction)


def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean") -> Tensor:
    """A distance where `target` is 1, and how far it falls short of `margin` where that is −1."""
    _expect_one_shape("hinge_embedding_loss", input, target)
    return _reduced(input.where(target != -1, 0) + relu(margin - input).where(target != 1, 0), reduction)


def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy_with_logits`, with a mean over the last axis first."""
    return _reduced(bound.binary_cross_entropy_with_logits(input, target, weight, reduction="none").mean(-1), reduction)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """How far each label's score falls short of beating each other one by `margin`, to the power `p`."""
    scores, labels = input.reshape(-1, input.size(-1) if input.ndim else 1), target.reshape(-1, 1)
    is_label = ops.arange(scores.size(1), device=input.device) == labels
    losses = (relu(margin - scores.gather(1, labels) + scores) ** p).masked_fill(is_label, 0).mean(1)
    return _reduced((losses if weight is None else losses * weight[labels[:, 0]]).reshape(target.shape), reduction)


export_definitions(globals(), aliases=True)
