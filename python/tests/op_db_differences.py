"""How op_db's ops are called here, and the samples on which tapegrad differs on purpose."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import tapegrad as tg
from tapegrad import nn


def window(name):
    def make(length, *, sym=True, requires_grad=False, **options):
        return getattr(tg, f"{name}_window")(length, not sym, **options)

    return make


def attention(
    query,
    key,
    value,
    width,
    heads,
    in_weight,
    in_bias,
    bias_k,
    bias_v,
    add_zero_attn,
    dropout,
    out_weight,
    out_bias,
    **options,
):
    if bias_k is not None or add_zero_attn or dropout and options["training"]:
        raise TypeError("MultiheadAttention has no bias_k or add_zero_attn, and its dropout is random")
    layer = nn.MultiheadAttention(width, heads)
    vars(layer).update(in_proj_weight=None if options["use_separate_proj_weight"] else in_weight, in_proj_bias=in_bias)
    vars(layer).update({name: own for name, own in options.items() if name.endswith("_proj_weight")})
    vars(layer.out_proj).update(weight=out_weight, bias=out_bias)
    return layer(query, key, value, attn_mask=options["attn_mask"])


def reordered(function):
    return lambda first, second, *others, **options: function(second, first, *others, **options)


F = nn.functional

# For those whose name is not ours, or whose samples have their arguments in another order.
SPELLINGS = {
    "einsum": reordered(tg.einsum),
    "where": reordered(tg.where),
    "polygamma": reordered(tg.polygamma),
    "special.polygamma": reordered(tg.special.polygamma),
    "normal.in_place": tg.Tensor.normal_,
    "linalg.pinv.singular": lambda a, b: tg.linalg.pinv(a @ b.mT),
    "nn.functional.embedding": reordered(F.embedding),
    "nn.functional.embedding_bag": reordered(F.embedding_bag),
    "slice": lambda x, dim=0, start=None, end=None, step=1: x[
        (slice(None),) * (dim % x.ndim) + (slice(start, end, step),)
    ],
    "nn.functional.multi_head_attention_forward": attention,
    **{f"signal.windows.{name}": window(name) for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")},
}

# Only their shapes and dtypes can agree.
RANDOM = {
    *"bernoulli cauchy exponential log_normal multinomial normal uniform".split(),
    *"rand_like randint randint_like randn randn_like".split(),
    *(f"nn.functional.dropout{axes}" for axes in ("", "2d", "3d")),
}
UNDEFINED = {"empty", "empty_like", "new_empty"}


def signed_by_diagonal(factors):
    q, r = factors
    signs = r.diagonal(0, -2, -1).detach().sgn()
    return q * signs.unsqueeze(-2), r * signs.unsqueeze(-1)


def without_arbitrary_vectors(factors):
    u, s, vh = factors
    return u[..., : s.shape[-1]].abs(), s, vh[..., : s.shape[-1], :].abs()


# What is compared, where a result is defined only up to signs.
CANONICAL = {
    "linalg.eigh": lambda result: (result[0], result[1].abs()),
    "linalg.svd": without_arbitrary_vectors,
    "linalg.qr": signed_by_diagonal,
}

# They choose PyTorch's kernels or layouts, and change no value. The manual says that we take none of them.
HINTS = {"memory_format", "layout", "options", "driver", "pivot", "sparse"}
# The defaults of options that we lack. A sample that only repeats one is compared without it.
DEFAULTS = {"return_indices": False, "divisor_override": None, "include_last_offset": False}
# Where those options come by position: how many arguments follow the input here, and what the next one is called.
POSITIONAL = {
    "cdist": (2, "options"),
    "nn.functional.avg_pool2d": (5, "divisor_override"),
    **{f"nn.functional.adaptive_max_pool{axes}d": (1, "return_indices") for axes in (1, 2, 3)},
}


def our_arguments(op, args, kwargs):
    if op in POSITIONAL and len(args) > POSITIONAL[op][0]:
        args, kwargs = args[:-1], kwargs | {POSITIONAL[op][1]: args[-1]}
    if op == "to":
        args = [own for own in args if not isinstance(own, bool)]
    defaults = DEFAULTS | ({"dim": None} if op == "unique_consecutive" else {})
    return args, {name: own for name, own in kwargs.items() if name not in HINTS and own is not defaults.get(name, ...)}


@dataclass
class Difference:
    """`row` starts its row in docs/pytorch.md. It covers the `failure` of `ops`, where it `applies`.

    If it has an `otherwise`, the sample must agree once that has changed both libraries' functions.
    """

    row: str
    ops: str
    failure: str
    applies: Callable = lambda sample, device: True
    otherwise: Callable | None = None

    def covers(self, op, sample, device, text):
        name = op.removeprefix("nn.functional.")
        return re.fullmatch(self.ops, name) and re.search(self.failure, text) and self.applies(sample, device)


def first_result(function):
    return lambda *args, **kwargs: function(*args, **kwargs)[0]


def without_indices(function):
    return lambda input, *args, **kwargs: function(
        input,
        *(own for own in args if own is not True),
        **{name: own for name, own in kwargs.items() if name != "return_indices"},
    )


def of_a_triangle(place):
    """PyTorch gives a gradient to the triangle that it does not read."""

    def change(function):
        def call(*args, upper=False):
            factor = args[place].triu() if upper else args[place].tril()
            return function(*args[:place], factor, upper=upper)

        return call

    return change


def through_log_softmax(function):
    return lambda log_probs, *args, **kwargs: function(log_probs.log_softmax(-1), *args, **kwargs)


def has_ties(sample, device):
    return sample.input.unique().numel() < sample.input.numel()


def truncates_its_ends(sample, device):
    return not sample.kwargs["dtype"].is_floating_point and (sample.input % 1 or sample.args[0] % 1)


def is_random(sample, device):
    return sample.kwargs.get("dropout_p", 0) > 0


def on_gpu(sample, device):
    return device.type == "gpu"


def lacks(*options):
    return f"unexpected keyword argument '({'|'.join(options)})'"


PRODUCTS = (
    r"bilinear|linear|_*r?matmul_*|addb?mm|addmv|baddbmm|b?mm|mv|inner|tensordot|einsum|avg_pool.d|conv(_transpose)?.d"
)
REAL_ONLY = r"linear|rms_norm|silu|conv(_transpose)?.d|(l1|triplet_margin)_loss|"
REAL_ONLY += r"cholesky_\w+|corrcoef|cov|linalg\.\w+|logaddexp|logcumsumexp|logdet|norm|sinc|i?stft"

DIFFERENCES = [
    Difference(
        "a number that the dtype cannot hold",
        "masked_fill|pad|full(_like)?|new_full|scatter|fill|index_fill",
        "bool cannot hold",
    ),
    Difference("a number that the dtype cannot hold", "arange", "int64 cannot hold steps"),
    Difference(
        "f64 on a GPU", ".*", "(float64|complex128) is for the CPU only|a GPU has no (float64|complex128)", on_gpu
    ),
    Difference("matmul, contractions", PRODUCTS, "needs floats, not (int64|bool)"),
    Difference("`linear`, convolutions", REAL_ONLY, "does not take complex values|window must be real"),
    Difference(
        "a complex tensor converted",
        r"bfloat16|byte|double|float|half|int|long|to|\w*softm..|\w+_like",
        "cannot hold complex",
    ),
    Difference("`sort`, `argsort`", "sort|topk|kthvalue|(nan)?median", "result 1", has_ties, first_result),
    Difference(
        "`sort`, `argsort`",
        "argsort",
        "result 0",
        lambda sample, _: not sample.kwargs.get("stable") and has_ties(sample, _),
    ),
    Difference("`quantile`", "(nan)?quantile", "interpolation must be 'linear'"),
    Difference("`tensordot` over a size of 1", "tensordot", r"shape \[1, 1, 1\] do not pair"),
    Difference("a loss between unequal shapes", "gaussian_nll_loss", "shapes .* differ"),
    Difference("`ctc_loss`", "ctc_loss", "gradient 0", otherwise=through_log_softmax),
    Difference("`lstsq`", "linalg.lstsq", "1 results, not", otherwise=first_result),
    Difference("random numbers", "scaled_dot_product_attention", "result 0", is_random),
    Difference("the gradient of a Cholesky factor", "cholesky_solve", "gradient 1", otherwise=of_a_triangle(1)),
    Difference("the gradient of a Cholesky factor", "cholesky_inverse", "gradient 0", otherwise=of_a_triangle(0)),
    Difference("the `correction`", "(var|std)(_mean)?", "'correction'|'dim' must be .* not bool"),
    Difference("a negative `eps`", r"\w+_norm", "eps must not be negative|momentum must be from 0 to 1"),
    Difference(
        "a scalar or an empty tensor", "unfold|gather|batch_norm", r"shape is \[\]|index \[2, 0\]|for shape \[0\]"
    ),
    Difference(
        "a scalar or an empty tensor", "sum_to_size", "bool, not torch.int64", lambda sample, _: not sample.input.ndim
    ),
    Difference("`linspace` and `logspace`", "l..space", "result 0", truncates_its_ends),
    Difference(
        "`sinc` at an integer",
        "sinc",
        r"result 0 has \[-?0\. ?[] -]",
        lambda sample, _: not sample.input.is_floating_point(),
    ),
    Difference(
        "`sinc` at an integer", "special.ndtr", r"not \[0\.\] or \[0\.\]", lambda sample, _: sample.input.max() < -7
    ),
    Difference("positions past", "unravel_index", "the limit is|too many elements"),
    Difference("`bincount` with integer weights", "bincount", "float32, not torch.float64"),
    Difference("`linear_cross_entropy`", "linear_cross_entropy", "does not fit weight|labels must be integers"),
    Difference(
        "the positions of a pool", r"(adaptive_)?max_pool.d", lacks("return_indices"), otherwise=without_indices
    ),
    Difference("other options", "avg_pool.d", lacks("divisor_override")),
    Difference("other options", "linalg.(pinv|matrix_rank)", lacks("hermitian")),
    Difference("other options", "scatter", lacks("reduce")),
    Difference("other options", "unique_consecutive", lacks("dim")),
    Difference("other options", "instance_norm", lacks("running_mean", "running_var")),
    Difference("other options", "embedding(_bag)?", lacks("max_norm", "scale_grad_by_freq", "include_last_offset")),
    Difference("other options", "multi_head_attention_forward", "has no bias_k"),
]
