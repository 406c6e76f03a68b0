"""Fourier transforms, as in `torch.fft`."""

from ._bound.fft import *  # noqa: F403
