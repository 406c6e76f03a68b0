"""Autograd-first deep learning on any GPU, with PyTorch's names. Gradients are values.

>>> import tapegrad as tg
>>> x = tg.tensor([1.0, 2.0, 3.0], requires_grad=True)
>>> (x * x).sum().backward()[x].tolist()
[2.0, 4.0, 6.0]
"""

import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

# First, since it imports the modules that in turn need it.
from ._tensor import Tensor as Tensor  # isort: skip
from . import _hints, _methods
from ._arrays import as_tensor as as_tensor
from ._arrays import asarray as asarray
from ._arrays import from_dlpack as from_dlpack
from ._arrays import from_numpy as from_numpy
from ._arrays import tensor as tensor
from ._bound.tensor import *  # noqa: F403
from ._contexts import autocast as autocast
from ._contexts import enable_grad as enable_grad
from ._contexts import fusion as fusion
from ._contexts import inference_mode as inference_mode
from ._contexts import is_grad_enabled as is_grad_enabled
from ._contexts import no_grad as no_grad
from ._contexts import precision as precision
from ._contexts import set_grad_enabled as set_grad_enabled
from ._core import __version__ as __version__
from ._devices import device as device
from ._devices import get_default_device as get_default_device
from ._devices import set_default_device as set_default_device
from ._devices import synchronize as synchronize
from ._dtypes import bfloat16 as bfloat16
from ._dtypes import bool as bool
from ._dtypes import complex64 as complex64
from ._dtypes import complex128 as complex128
from ._dtypes import dtype as dtype
from ._dtypes import finfo as finfo
from ._dtypes import float16 as float16
from ._dtypes import float32 as float32
from ._dtypes import float64 as float64
from ._dtypes import iinfo as iinfo
from ._dtypes import int32 as int32
from ._dtypes import int64 as int64
from ._dtypes import uint8 as uint8
from ._errors import Fault as Fault
from ._errors import IndexFault as IndexFault
from ._errors import OutOfMemoryError as OutOfMemoryError
from ._errors import ValueFault as ValueFault
from ._files import load as load
from ._files import load_checkpoint as load_checkpoint
from ._files import save as save
from ._files import save_checkpoint as save_checkpoint
from ._generators import Generator as Generator
from ._generators import default_generator as default_generator
from ._generators import manual_seed as manual_seed
from ._gradients import Gradients as Gradients
from ._ops.creation import *  # noqa: F403
from ._ops.elementwise import *  # noqa: F403
from ._ops.index import *  # noqa: F403
from ._ops.products import *  # noqa: F403
from ._ops.reduce import *  # noqa: F403
from ._ops.shape import *  # noqa: F403
from ._transforms import associative_scan as associative_scan
from ._transforms import checkpoint as checkpoint
from ._transforms import grad as grad
from ._transforms import hessian as hessian
from ._transforms import hvp as hvp
from ._transforms import jacfwd as jacfwd
from ._transforms import jacobian as jacobian
from ._transforms import jacobian_forward as jacobian_forward
from ._transforms import jacrev as jacrev
from ._transforms import jvp as jvp
from ._transforms import value_and_grad as value_and_grad
from ._transforms import vjp as vjp
from ._transforms import vmap as vmap
from ._trees import tree_leaves as tree_leaves
from ._trees import tree_map as tree_map

_methods.attach()

from . import _einops  # noqa: E402, F401
from . import autograd as autograd  # noqa: E402
from . import distributions as distributions  # noqa: E402
from . import fft as fft  # noqa: E402
from . import hub as hub  # noqa: E402
from . import linalg as linalg  # noqa: E402
from . import models as models  # noqa: E402
from . import nn as nn  # noqa: E402
from . import optim as optim  # noqa: E402
from . import solvers as solvers  # noqa: E402
from . import special as special  # noqa: E402
from . import tensorboard as tensorboard  # noqa: E402
from . import wgsl as wgsl  # noqa: E402
from .nn._module import functional_call as functional_call  # noqa: E402

# PyTorch's other names for the dtypes.
half, float, double, int, long, cfloat, cdouble = float16, float32, float64, int32, int64, complex64, complex128

# A type checker would take every name for granted.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.NoReturn:
        typed = dict.fromkeys(("FloatTensor", "LongTensor", "BoolTensor"), _hints.TYPED_TENSORS)
        raise _hints.missing(
            __name__, name, typed | {"cuda": _hints.CUDA, "func": "the transforms are in tapegrad itself"}
        )
