"""Recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from .. import _arrays, _dtypes
from .._bound import primitive
from .._exports import export_definitions
from .._tensor import Tensor
from . import functional as F
from ._factory import Factory
from ._module import Module

if TYPE_CHECKING:
    from .._types import DeviceLike


class _Recurrent(Module):
    _gates: ClassVar[int]
    input_size: int
    hidden_size: int

    def _add_cell(self, suffix: str, inputs: int, bias: bool, make: Factory) -> None:
        rows = self._gates * self.hidden_size
        shapes = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.hidden_size),
            "bias_ih": (rows,),
            "bias_hh": (rows,),
        }
        for name, shape in shapes.items():
            setattr(self, name + suffix, make.uniform(shape, self.hidden_size) if bias or len(shape) == 2 else None)

    def _cell(self, suffix: str) -> list[Tensor]:
        """Its four parameters, with zeros for the biases if it has none."""
        found = [getattr(self, name + suffix) for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
        return [found[0].new_zeros(len(found[0])) if own is None else own for own in found]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        if num_layers < 1 or hidden_size < 1:
            raise ValueError(f"{type(self).__name__}: has {num_layers} layers of size {hidden_size}")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        directions = ["", "_reverse"][: 1 + bidirectional]
        self._suffixes = [f"_l{layer}{direction}" for layer in range(num_layers) for direction in directions]
        for place, suffix in enumerate(self._suffixes):
            inputs = input_size if place < len(directions) else len(directions) * hidden_size
            self._add_cell(suffix, inputs, bias, Factory(device, dtype))

    def _run(
        self, input: Tensor, state: Sequence[Tensor], lengths: Tensor | Sequence[int] | None
    ) -> tuple[Tensor, list[Tensor]]:
        weights = [own for suffix in self._suffixes for own in self._cell(suffix)]
        ends = None if lengths is None else _arrays.asarray(lengths, device=weights[0].device)
        options = self.num_layers, self.bidirectional, self.batch_first, self.dropout if self.training else 0.0
        return primitive.recur(self._gates == 4, input, state, ends, weights, *options, None)


class LSTM(_Layers):
    """Long short-term memory, over `[positions, batch, features]` unless `batch_first`."""

    _gates = 4

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None, *, lengths: Tensor | Sequence[int] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The outputs, and the final hidden and cell states. The `lengths` of padded sequences stand for packing."""
        outputs, (hidden, cell) = self._run(input, () if hx is None else hx, lengths)
        return outputs, (hidden, cell)


class GRU(_Layers):
    """Gated recurrent units, over `[positions, batch, features]` unless `batch_first`."""

    _gates = 3

    def forward(
        self, input: Tensor, hx: Tensor | None = None, *, lengths: Tensor | Sequence[int] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs, and the final state. The `lengths` of padded sequences stand for packing."""
        outputs, (hidden,) = self._run(input, () if hx is None else [hx], lengths)
        return outputs, hidden


class _Cell(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        self.input_size, self.hidden_size = input_size, hidden_size
        self._add_cell("", input_size, bias, Factory(device, dtype))

    def _step(self, input: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        """A layer's run over one position."""
        start = [own.unsqueeze(0) for own in state]
        _, ends = primitive.recur(
            self._gates == 4, input.unsqueeze(0), start, None, self._cell(""), 1, False, False, 0, None
        )
        return [own.squeeze(0) for own in ends]


class LSTMCell(_Cell):
    """One step of an `LSTM`."""

    _gates = 4

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        hidden, cell = self._step(input, () if hx is None else hx)
        return hidden, cell


class GRUCell(_Cell):
    """One step of a `GRU`."""

    _gates = 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(input, () if hx is None else [hx])[0]


class RNNCell(_Cell):
    """One step of an Elman network, whose `nonlinearity` is "tanh" or "relu"."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        device: DeviceLike | None = None,
        dtype: _dtypes.dtype | None = None,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"RNNCell: nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
        super().__init__(input_size, hidden_size, bias, device=device, dtype=dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        weight_ih, weight_hh, bias_ih, bias_hh = self._cell("")
        total = F.linear(input, weight_ih, bias_ih) + (bias_hh if hx is None else F.linear(hx, weight_hh, bias_hh))
        return total.tanh() if self.nonlinearity == "tanh" else total.relu()


export_definitions(globals())
