"""Sources of random tensors, and the default one."""

from __future__ import annotations

import operator
import os
import random
import secrets
from typing import TYPE_CHECKING, Self

from ._bound import primitive

if TYPE_CHECKING:
    from ._core import Object


class Generator:
    """A seed, and a position in that seed's stream. It serves every device, and gives the same values on each."""

    def __init__(self, seed: int = 0) -> None:
        self._native = primitive.new_generator()
        self.manual_seed(seed)

    def manual_seed(self, seed: int) -> Self:
        """Goes to the start of the stream of `seed`."""
        self.set_state((operator.index(seed) % 2**64, 0))
        return self

    def initial_seed(self) -> int:
        return self.get_state()[0]

    def get_state(self) -> tuple[int, int]:
        """The seed and the position."""
        return primitive.generator_state(self._native)

    def set_state(self, state: tuple[int, int]) -> None:
        primitive.set_generator_state(self._native, state)

    def __repr__(self) -> str:
        return "Generator(seed={}, position={})".format(*self.get_state())

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, (), self.get_state()

    __setstate__ = set_state


default_generator = Generator(secrets.randbits(64))


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator, which otherwise differs from run to run."""
    return default_generator.manual_seed(seed)


def resolve(generator: Generator | None) -> Object:
    """The extension calls this for each argument that is a generator."""
    if not isinstance(generator, Generator | None):
        raise TypeError
    return (generator or default_generator)._native


_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


def _leave_the_parents_stream() -> None:
    """Or all of a data loader's workers would draw the same values, in every epoch. A seed still fixes them."""
    manual_seed(random.Random(repr((default_generator.get_state(), _forks))).getrandbits(64))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_leave_the_parents_stream)
