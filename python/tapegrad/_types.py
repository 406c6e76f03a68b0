"""The names in annotations, for type checkers. Nothing imports this at run time."""

import os
from collections.abc import Sequence
from typing import TypeAlias

from ._devices import device
from ._tensor import Tensor

Number: TypeAlias = bool | int | float | complex
Operand: TypeAlias = Tensor | Number
Ints: TypeAlias = int | Sequence[int]
DeviceLike: TypeAlias = device | str
Path: TypeAlias = str | os.PathLike[str]
