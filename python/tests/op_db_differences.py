"""How op_db's ops are called here, and the samples on which tapegrad differs on purpose."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

import tapegrad as tg
from tapegrad import nn


def window(name):
    def make(length, *, sym=True, requires_grad=False, **options):
        return getattr(tg, f"{name}_window")(length, not sym, **options)

    return make


def attention(
    query, key, value, width, heads, in_weight, in_bias, bias_k, bias_v, add_zero_attn, dropout, out_weight, out_bias, **options
):
    if bias_k is not None or add_zero_attn or dropout and options["training"]:
        raise TypeError("MultiheadAttention has no bias_k or add_zero_attn, and its dropout is random")
    layer = nn.MultiheadAttention(width, heads)
    vars(layer).update(in_proj_weight=None if options["use_separate_proj_weight"] else in_weight, in_proj_bias=in_bias)
    vars(layer).update({name: own for name, own in options.items() if name.endswith("_proj_weight")})
    vars(layer.out_proj).update(weight=out_weight, bias=out_bias)
    return layer(query, key, value, attn_mask=options["attn_mask"])


# For those that PyTorch's name does not lead to. `None` is for a name that only looks like one of ours.
SPELLINGS = {
    "slice": lambda x, dim=0, start=None, end=None, step=1: x[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)],
    "nn.functional.multi_head_attention_forward": attention,
    **{f"signal.windows.{name}": window(name) for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")},
}

# Only their shapes and dtypes can agree.
RANDOM = {
    *"bernoulli cauchy exponential log_normal multinomial normal rand_like randint randint_like randn randn_like uniform".split(),
    *(f"nn.functional.dropout{axes}" for axes in ("", "2d", "3d")),
}
UNDEFINED = {"empty", "empty_like", "new_empty"}


def signed_by_diagonal(factors):
    q, r = factors
    signs = r.diagonal(0, -2, -1).detach().sgn()
    return q * signs.unsqueeze(-2), r * signs.unsqueeze(-1)


# What is compared, where a result is defined only up to signs, or has further parts in PyTorch.
CANONICAL = {
    "linalg.eigh": lambda result: (result[0], result[1].abs()),
    "linalg.svd": lambda result: (result[0].abs(), result[1], result[2].abs()),
    "linalg.qr": signed_by_diagonal,
    "linalg.lstsq": lambda result: result[0],
}

TOLERANCES = {}


@dataclass
class Difference:
    """`row` starts its row in docs/pytorch.md. It covers the failures of `ops` that match `failure`, where `applies`."""

    row: str
    ops: str
    failure: str
    applies: Callable = lambda sample: True

    def covers(self, op, sample, dtype, device, text):
        name = op.removeprefix("nn.functional.")
        return re.fullmatch(self.ops, name) and re.search(self.failure, text) and self.applies(sample)


DIFFERENCES = []
