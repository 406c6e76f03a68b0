#!/usr/bin/env python3
"""Prints the coefficients of the polynomials in shader/scalar/{bessel,quantile}.wgsl, and the error of each.

Each is a least-squares fit on Chebyshev nodes, in a variable t from -1 to 1. It needs mpmath and numpy.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.dps = 60
NODES = np.cos(np.pi * (np.arange(120) + 0.5) / 120)
TERMS = 12

Function = Callable[[Any], Any]


def up_to_two(function: Function) -> Function:
    """With t = x² / 2 - 1."""
    return lambda t: function(mp.sqrt(2 * (t + 1)))


def beyond_two(function: Function) -> Function:
    """With t = 4 / x - 1."""
    return lambda t: function(4 / (t + 1))


def hankel(order: int, x: Any) -> Any:
    """P + iQ, where J + iY = (P + iQ) · exp(i(x - (2 · order + 1) · π / 4)) · √(2 / πx)."""
    phase = x - (2 * order + 1) * mp.pi / 4
    return mp.hankel1(order, x) * mp.expj(-phase) * mp.sqrt(mp.pi * x / 2)


def erfinv_over_x(w: Any) -> Any:
    """With w = -log(1 - x²)."""
    with mp.workdps(120):
        x = mp.sqrt(-mp.expm1(-w))
        return mp.erfinv(x) / x


def fits(n: int) -> dict[str, Function]:
    sign = (-1) ** n
    return {
        f"i{n}e · √x, with t = 12 / x - 1": lambda t: mp.besseli(n, x := 12 / (t + 1)) * mp.exp(-x) * mp.sqrt(x),
        f"y{n} less its singular part": up_to_two(
            lambda x: (mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)) / x**n
        ),
        f"P{n}": beyond_two(lambda x: hankel(n, x).real),
        f"Q{n} · x": beyond_two(lambda x: hankel(n, x).imag * x),
        f"k{n} less its singular part": up_to_two(
            lambda x: (mp.besselk(n, x) + sign * mp.log(x) * mp.besseli(n, x) - n / x) / x**n
        ),
        f"k{n}e · √x, with t = 4 / (x + 1) - 1": lambda t: mp.besselk(n, x := 4 / (t + 1) - 1) * mp.exp(x) * mp.sqrt(x),
    }


def main() -> None:
    quantiles: dict[str, Function] = {
        "erfinv(x) / x, with t = w / 2.5 - 1": lambda t: erfinv_over_x(2.5 * (t + 1)),
        "erfinv(x) / (x √w), with t = 5.5 / √w - 1.5": lambda t: erfinv_over_x((s := 5.5 / (t + 1.5)) ** 2) / s,
    }
    for name, function in (fits(0) | fits(1) | quantiles).items():
        values = np.array([float(function(mp.mpf(t))) for t in NODES])
        series = np.polynomial.Chebyshev.fit(NODES, values, TERMS - 1, domain=[-1, 1])
        error = abs(series(NODES) - values).max() / abs(values).max()
        coefficients = np.polynomial.chebyshev.cheb2poly(series.coef)
        print(f"{name}: within {error:.0e}\n    " + ", ".join(f"{own:.9g}" for own in coefficients))


if __name__ == "__main__":
    main()
