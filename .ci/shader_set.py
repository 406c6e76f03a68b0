"""The shaders that the tests wrote to `TAPEGRAD_DUMP_SHADERS`, and those of the examples and the docs."""

import heapq
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ROOT / "src/backend/gpu/kernels"
LIBRARY = ROOT / "src/backend/gpu/shader/scalar"
# The library uses cooperative matrices and u64 on Vulkan alone, and Tint has neither.
VULKAN_ONLY = re.compile(r"enable wgpu_cooperative_matrix;|\bu64\(")


def kernel_of(shader: Path) -> str:
    return shader.name.rpartition("-")[0]


def kernels() -> dict[str, bool]:
    """Each kernel's name, and whether it may be compiled without naga's run-time checks."""
    texts = (file.read_text() for file in KERNELS.rglob("*.rs"))
    found = (match for text in texts for match in re.findall(r'const NAME: &str = "(\w+)";(.*?)\n}', text, re.DOTALL))
    return {name: "fn is_unchecked" in rest for name, rest in found}


def functions(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in re.findall(r"\nfn (\w+)", text)}


def generated(folder: Path) -> list[Path]:
    """Those that every back end may get. Exits unless each kernel is in the folder."""
    texts = {shader: shader.read_text() for shader in sorted(folder.resolve().glob("*.wgsl"))}
    if not texts:
        sys.exit(f"{folder} has no shaders: run the tests on a GPU with TAPEGRAD_DUMP_SHADERS={folder}")
    if missing := kernels().keys() - set(map(kernel_of, texts)):
        sys.exit(f"no test compiled these kernels: {', '.join(sorted(missing))}")
    portable = [shader for shader, text in texts.items() if not VULKAN_ONLY.search(text)]
    print(f"Left out, as cooperative matrices and u64 are used on Vulkan alone: {counts(texts.keys() - set(portable))}")
    library = functions(file.read_text() for file in LIBRARY.glob("*.wgsl"))
    if unused := library - functions(texts[shader] for shader in portable):
        print(f"Left out, as no test's shader has them: {', '.join(sorted(unused))}")
    return portable


def documented(scratch: Path) -> list[Path]:
    """The examples' files, and the strings in the docs, copied to `scratch`."""
    texts = [file.read_text() for file in sorted(ROOT.glob("examples/**/*.wgsl"))]
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("src/wgsl/*.rs"))]:
        texts += re.findall(r'Shader::new\("[^"]*", "([^"]*)"', page.read_text().replace("//!", ""))
    shaders = [scratch / f"example-{index}.wgsl" for index in range(len(texts))]
    for shader, text in zip(shaders, texts, strict=True):
        shader.write_text(text)
    return shaders


def counts(shaders: Iterable[Path]) -> str:
    return ", ".join(f"{count} {kernel}" for kernel, count in sorted(Counter(map(kernel_of, shaders)).items()))


def features(shader: Path) -> set[str]:
    """Its lines but for their numbers, and each of its flags with its kernel's name. Types keep their widths."""
    text = re.sub(r"0x[0-9a-f]+|(?<![fiu\d])\d+", "", shader.read_text())
    lines = set(map(str.strip, text.splitlines()))
    flags = {line for line in lines if line.endswith(("= true;", "= false;"))}
    return lines | {f"{kernel_of(shader)} {flag}" for flag in flags | {""}}


def covering(shaders: list[Path]) -> list[Path]:
    """Few and short ones that have all the `features` of the rest."""
    unseen = {shader: features(shader) for shader in shaders}
    seen: set[str] = set()

    def rank(shader: Path) -> tuple[float, Path]:
        unseen[shader] -= seen
        return -len(unseen[shader]) / shader.stat().st_size, shader

    # Ranks only worsen, so one that is still the best when it is brought up to date is the best of all.
    chosen, queue = [], sorted(map(rank, shaders))
    while queue:
        stale = heapq.heappop(queue)
        if (current := rank(stale[1])) != stale:
            heapq.heappush(queue, current)
        elif unseen[stale[1]]:
            chosen.append(stale[1])
            seen |= unseen[stale[1]]
    return sorted(chosen)


def passes(command: list[str], shaders: list[Path]) -> bool:
    """Runs a program that reads paths from its input."""
    paths = "".join(f"{shader}\n" for shader in shaders)
    sys.stdout.flush()
    return subprocess.run(command, input=paths, text=True, cwd=ROOT).returncode == 0


def translates(shaders: list[Path], *options: str) -> bool:
    """By naga, to MSL and HLSL. With the features of CI's tests, which have built it already."""
    build = ["--quiet", "--workspace", "--features", "mpi,wgpu-31", "--bin", "translate"]
    subprocess.run(["cargo", "build", *build], cwd=ROOT, check=True)
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version=1", "--no-deps"], cwd=ROOT)
    program = Path(json.loads(metadata)["target_directory"]) / "debug/translate"
    return passes([str(program), *options], shaders)


def unchecked(shaders: list[Path]) -> list[Path]:
    may_be_unchecked = kernels()
    return [shader for shader in shaders if may_be_unchecked.get(kernel_of(shader))]
