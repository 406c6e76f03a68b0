#!/usr/bin/env python3
"""Counts the distinct ops of PyTorch's op_db that docs/pytorch.md covers, and lists the others.

It fails if that page gives another figure. It needs torch 2.13 and expecttest.
"""

import re
import sys
from pathlib import Path

from torch.testing._internal.common_methods_invocations import op_db

PAGE = Path(__file__).resolve().parent.parent / "docs/pytorch.md"

# Private and reflected ops, kernels' own entry points, masked tensors, and the variants that copy or do not raise.
INTERNAL = re.compile(r"_(?!_getitem)|native_|jiterator|masked\.|torch\.|unsafe_|.*_(ex|backward)$")
STORAGE = """
    alias_copy as_strided as_strided_scatter empty_permuted empty_strided hash_tensor new_empty_strided resize_
    resize_as_ resolve_conj resolve_neg zero_
"""
# Other names for an op that is counted, or for one case of it.
ALIASES = """
    H T mT amax amin argwhere atleast_2d atleast_3d broadcast_to conj_physical constant_pad_nd expand_as fill fliplr
    flipud msort ravel reshape_as rsub scalar_tensor tile trapz true_divide view view_as dsplit hsplit vsplit
    bfloat16 bool byte cdouble cfloat chalf char double float half int long short
    empty_like new_empty new_full new_ones new_zeros bmm dot mm mv vdot grid_sampler_2d grid_sampler_3d
    cholesky lu lu_solve pinverse qr svd triangular_solve linalg.cross linalg.diagonal linalg.norm linalg.vector_norm
    nn.functional.upsample_bilinear nn.functional.upsample_nearest
    special.modified_bessel_i0 special.modified_bessel_i1 special.polygamma
"""


def distinct_ops() -> set[str]:
    names = {op.name for op in op_db}
    copies = {f"{name}_copy" for name in names}
    return {name for name in names if not INTERNAL.match(name)} - copies - set(f"{STORAGE} {ALIASES}".split())


def column(page: str, heading: str, index: int) -> str:
    """The code in one column of a section's table."""
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    cells = (re.split(r"(?<!\\)\|", row)[index + 1] for row in section.splitlines() if row.startswith("|"))
    return " ".join(code for cell in cells for code in re.findall(r"`([^`]+)`", cell))


def covered_names(page: str) -> set[str]:
    """Without their modules."""
    spelled = " ".join(column(page, f"Ops that are {kind}", 0) for kind in ("spelled otherwise", "a line of others"))
    # After a dot, so that no argument counts. A trailing underscore only makes an op work in place.
    calls = re.findall(r"\.(__\w+__|\w*[^\W_])", spelled)
    return {*column(page, "Ops with the same name", 1).split(), *calls}


def bare_name(op: str) -> str:
    module, _, name = op.rpartition(".")
    return f"{name}_window" if module == "signal.windows" else name


def main() -> None:
    page, ops = PAGE.read_text(), distinct_ops()
    names = covered_names(page)
    missing = sorted(op for op in ops if bare_name(op) not in names)
    figure = f"{len(ops) - len(missing)} of the {len(ops)}"
    print(f"{figure} are covered. These are not:", *missing)
    if figure not in page:
        sys.exit(f"error: docs/pytorch.md does not say {figure}")


if __name__ == "__main__":
    main()
