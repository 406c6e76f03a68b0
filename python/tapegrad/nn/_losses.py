"""Losses as modules. Their weights are buffers, so they move with the module."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY

from .._exports import export_definitions
from .._tensor import Tensor
from . import functional as F
from ._module import Module, layer


@layer
class _Loss(Module):
    _: KW_ONLY
    reduction: str = "mean"


@layer
class _WeightedLoss(_Loss):
    weight: Tensor | None = None

    def __post_init__(self) -> None:
        self.register_buffer("weight", self.weight)


class MSELoss(_Loss):
    """`functional.mse_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(input, target, reduction=self.reduction)


class L1Loss(_Loss):
    """`functional.l1_loss` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(input, target, reduction=self.reduction)


@layer
class SmoothL1Loss(_Loss):
    """`functional.smooth_l1_loss` as a module."""

    _: KW_ONLY
    beta: float = 1.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


@layer
class HuberLoss(_Loss):
    """`functional.huber_loss` as a module."""

    _: KW_ONLY
    delta: float = 1.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.huber_loss(input, target, self.reduction, self.delta)


@layer
class CrossEntropyLoss(_WeightedLoss):
    """`functional.cross_entropy` as a module."""

    _: KW_ONLY
    ignore_index: int = -100
    label_smoothing: float = 0.0

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


@layer
class NLLLoss(_WeightedLoss):
    """`functional.nll_loss` as a module."""

    _: KW_ONLY
    ignore_index: int = -100

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.nll_loss(input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


class BCELoss(_WeightedLoss):
    """`functional.binary_cross_entropy` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


@layer
class BCEWithLogitsLoss(_WeightedLoss):
    """`functional.binary_cross_entropy_with_logits` as a module."""

    _: KW_ONLY
    pos_weight: Tensor | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.register_buffer("pos_weight", self.pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


@layer
class KLDivLoss(_Loss):
    """`functional.kl_div` as a module."""

    _: KW_ONLY
    log_target: bool = False

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


@layer
class GaussianNLLLoss(_Loss):
    """`functional.gaussian_nll_loss` as a module."""

    _: KW_ONLY
    full: bool = False
    eps: float = 1e-6

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return F.gaussian_nll_loss(input, target, var, self.full, self.eps, self.reduction)


@layer
class PoissonNLLLoss(_Loss):
    """`functional.poisson_nll_loss` as a module."""

    log_input: bool = True
    full: bool = False
    _: KW_ONLY
    eps: float = 1e-8

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return F.poisson_nll_loss(input, target, self.log_input, self.full, eps=self.eps, reduction=self.reduction)


@layer
class MarginRankingLoss(_Loss):
    """`functional.margin_ranking_loss` as a module."""

    margin: float = 0.0

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return F.margin_ranking_loss(input1, input2, target, self.margin, reduction=self.reduction)


@layer
class CosineEmbeddingLoss(_Loss):
    """`functional.cosine_embedding_loss` as a module."""

    margin: float = 0.0

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return F.cosine_embedding_loss(input1, input2, target, self.margin, reduction=self.reduction)


@layer
class TripletMarginLoss(_Loss):
    """`functional.triplet_margin_loss` as a module."""

    margin: float = 1.0
    p: float = 2.0
    _: KW_ONLY
    swap: bool = False

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.triplet_margin_loss(
            anchor, positive, negative, self.margin, self.p, swap=self.swap, reduction=self.reduction
        )


@layer
class CTCLoss(_Loss):
    """`functional.ctc_loss` as a module."""

    blank: int = 0
    _: KW_ONLY
    zero_infinity: bool = False

    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | Sequence[int],
        target_lengths: Tensor | Sequence[int],
    ) -> Tensor:
        return F.ctc_loss(
            log_probs, targets, input_lengths, target_lengths, self.blank, self.reduction, self.zero_infinity
        )


export_definitions(globals())
