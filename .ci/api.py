#!/usr/bin/env python3
"""Fails if the public API has lost or changed anything that a release had. Additions pass.

Each release's API is in tests/fixtures/released/COMMIT/api.txt, one fact a line.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from api_listing import ONLY, Json, Listing, item_paths

ROOT = Path(__file__).resolve().parent.parent
# Begins the lines that hold only with every feature on.
GATED = "(feature) "

# Bounds that were widened. Each has a blanket impl for all that the old one took, as tests/suite/friction.rs checks.
WIDENED = [
    (r"(.*)impl std::AsRef<\[usize\]>(.*)", r"\1impl Shape<T0>\2 with<T0>"),
    (r"(Tensor::roll: .*)impl Integer, impl Integer(.*)", r"\1impl Integers, impl Integers\2"),
]


def cargo(*arguments: str) -> str:
    # Private items too, since a hidden method or a private supertrait decides who can implement a trait.
    flags = "-Zunstable-options --output-format=json --document-private-items --document-hidden-items"
    variables = {"RUSTDOC": str(ROOT / ".ci/rustdoc-json"), "RUSTDOCFLAGS": f"{flags} --cap-lints=allow"}
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=ROOT, env=os.environ | variables, text=True)


def document(target: Path, *scope: str) -> Json:
    # Cargo looks for this to decide that the JSON is up to date, whichever features that was made with.
    (target / "doc/tapegrad/index.html").unlink(missing_ok=True)
    cargo("doc", "--quiet", "--no-deps", *scope)
    return json.loads((target / "doc/tapegrad.json").read_text())


class Api:
    def __init__(self) -> None:
        metadata = json.loads(cargo("metadata", "--format-version=1", "--no-deps"))
        target = Path(metadata["target_directory"])
        self.package = next(package for package in metadata["packages"] if package["name"] == "tapegrad")
        # The workspace turns on `hub`. The other steps of CI have checked the dependencies of both.
        self.plain = document(target, "--package", "tapegrad")
        self.full = document(target, "--workspace", "--all-features")
        self.derive = json.loads((target / "doc/tapegrad_derive.json").read_text())

    def lines(self, released: set[str]) -> tuple[set[str], set[str]]:
        """With default features and with all. An item with several paths goes by the one in `released`."""
        known = item_paths(line.removeprefix(GATED) for line in released)
        plain, full = Listing(self.plain, known), Listing(self.full, known)
        shared = {f"Cargo.toml: feature {name}" for name in self.package["features"]}
        for dependency in self.package["dependencies"]:
            if dependency["name"] in full.reexported_crates and dependency["kind"] is None:
                major = dependency["req"].lstrip("^=").split(".")[0]
                shared.add(f"Cargo.toml: dependency {dependency['name']} {major}")
        for item in self.derive["index"].values():
            if macro := item["inner"].get("proc_macro"):
                shared |= {f"{item['name']}: derive attribute {name}" for name in macro["helpers"]}
        return plain.lines | shared, full.lines | shared


def is_kept(line: str, current: set[str]) -> bool:
    """A list that users depend on in full may lose names, which other lines then miss, but gain none."""
    if ONLY not in line:
        return line in current or any(re.sub(old, new, line) in current for old, new in WIDENED)
    head, names = line.split(ONLY)
    lists = (other.split(ONLY)[1] for other in current if other.startswith(head + ONLY))
    return any(set(now.split()) <= set(names.split()) for now in lists)


def check(api: Api, file: Path) -> bool:
    released = set(file.read_text().splitlines())
    plain, full = api.lines(released)
    current = plain | {GATED + line for line in full}
    # A feature may add to the API, but take nothing from it.
    due = released | {GATED + line for line in released if line in plain}
    broken = sorted(line for line in due if not is_kept(line, current))
    for line in broken:
        print(f"- {line}")
    keys = {line.split(": ")[0] for line in broken}
    for line in sorted(plain - released):
        if line.split(": ")[0] in keys:
            print(f"+ {line}")
    print(f"{file.relative_to(ROOT)}: {len(broken)} of {len(released)} lines no longer hold")
    return bool(released) and not broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", type=Path, metavar="FILE", help="list today's API in FILE, for a new release")
    arguments = parser.parse_args()
    if arguments.write:
        plain, full = Api().lines(set())
        lines = sorted(plain) + sorted(GATED + line for line in full - plain)
        with arguments.write.open("x") as file:
            file.writelines(f"{line}\n" for line in lines)
        return
    api = Api()
    results = [check(api, file) for file in sorted(ROOT.glob("tests/fixtures/released/*/api.txt"))]
    if not results or not all(results):
        sys.exit("error: the public API must keep all that was released")


if __name__ == "__main__":
    main()
