"""Fourier transforms, as in `torch.fft`."""

from ._bound.fft import *  # noqa: F403
from ._exports import export_definitions

export_definitions(globals(), aliases=True)
