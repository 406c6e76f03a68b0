"""Special functions, as in `torch.special`."""

import math

from ._bound import primitive
from ._bound.special import *  # noqa: F403
from ._bound.tensor import digamma as digamma
from ._bound.tensor import erf as erf
from ._bound.tensor import erfc as erfc
from ._bound.tensor import erfinv as erfinv
from ._bound.tensor import i0 as i0
from ._bound.tensor import igamma, igammac, lgamma, sigmoid
from ._bound.tensor import logit as logit
from ._bound.tensor import polygamma as polygamma
from ._bound.tensor import sinc as sinc
from ._bound.tensor import xlogy as xlogy
from ._exports import export_definitions
from ._tensor import Tensor

expit, gammainc, gammaincc, gammaln = sigmoid, igamma, igammac, lgamma


def entr(input: Tensor) -> Tensor:
    """−x · log(x), which is 0 at 0 and −∞ below."""
    return primitive.where(input < 0, -math.inf, -xlogy(input, input))


def spherical_bessel_j0(input: Tensor) -> Tensor:
    """sin(x) / x."""
    return sinc(input / math.pi)


export_definitions(globals(), aliases=True)
