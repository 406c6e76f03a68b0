"""The namespace of the array API standard, which `Tensor.__array_namespace__` returns.

It has the standard's names and keywords, where `tapegrad` itself has PyTorch's. It lacks the dtypes that tapegrad does.
"""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from .._arrays import asarray as asarray
from .._arrays import from_dlpack as from_dlpack
from .._dtypes import bool as bool
from .._dtypes import complex64 as complex64
from .._dtypes import complex128 as complex128
from .._dtypes import finfo as finfo
from .._dtypes import float32 as float32
from .._dtypes import float64 as float64
from .._dtypes import iinfo as iinfo
from .._dtypes import int32 as int32
from .._dtypes import int64 as int64
from .._dtypes import uint8 as uint8
from . import fft as fft
from . import linalg as linalg
from ._creation import *  # noqa: F403
from ._dtypes import *  # noqa: F403
from ._dtypes import Info as __array_namespace_info__  # noqa: F401
from ._elementwise import *  # noqa: F403
from ._manipulation import *  # noqa: F403
from ._statistics import *  # noqa: F403
from .linalg import matmul as matmul
from .linalg import matrix_transpose as matrix_transpose
from .linalg import tensordot as tensordot
from .linalg import vecdot as vecdot

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
__array_api_version__ = VERSIONS[-1]
newaxis = None
