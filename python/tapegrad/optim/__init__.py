"""Optimizers, as in `torch.optim`. Each takes a module or its parameters, and `step` takes the gradients."""

from . import lr_scheduler as lr_scheduler
from ._average import WeightAverage as WeightAverage
from ._optimizers import *  # noqa: F403
from ._scaler import LossScaler as LossScaler
