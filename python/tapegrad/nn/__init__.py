"""Modules, layers and losses, as in `torch.nn`. Parameters have PyTorch's names, layouts and initial distributions."""

from . import functional as functional
from . import init as init
from . import lora as lora
from . import utils as utils
from ._activations import *  # noqa: F403
from ._attention import *  # noqa: F403
from ._containers import *  # noqa: F403
from ._dense import *  # noqa: F403
from ._losses import *  # noqa: F403
from ._module import Module as Module
from ._module import Parameter as Parameter
from ._norms import *  # noqa: F403
from ._recurrent import *  # noqa: F403
from ._spatial import *  # noqa: F403
