"""Probability distributions, as in `torch.distributions`. A parameter outside its domain is a fault."""

from ._base import Distribution as Distribution
from ._families import *  # noqa: F403
from ._transforms import *  # noqa: F403
