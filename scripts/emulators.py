"""Wine and qemu, and the cross-compilers for them, on an x86-64 Debian 12 machine."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("TAPEGRAD_CI_TOOLS", Path.home() / ".cache/tapegrad-ci"))
AS_ROOT = ["sudo"] if os.geteuid() else []
NO_DRIVER = {"VK_DRIVER_FILES": "/nonexistent"}


@dataclass(frozen=True)
class Emulator:
    """How to start a program of another platform."""

    command: list[str]
    variables: dict[str, str]
    # What such a program must put before this machine's absolute paths.
    drive: str = ""


def install(*packages: str) -> None:
    if subprocess.run(["dpkg", "-s", *packages], capture_output=True).returncode:
        subprocess.run([*AS_ROOT, "apt-get", "update", "-qq"], check=True)
        subprocess.run([*AS_ROOT, "apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages], check=True)


def arm_compiler() -> dict[str, str]:
    """Returns the variables that Cargo needs."""
    install("gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross")
    return {"CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER": "aarch64-linux-gnu-gcc"}


def windows_compiler(rust: Path, folder: Path) -> dict[str, str]:
    """Returns the variables that Cargo needs. `folder` gets two objects that `-Zbuild-std` does not make."""
    install("gcc-mingw-w64-x86-64")
    folder.mkdir(parents=True, exist_ok=True)
    for name in ["rsbegin", "rsend"]:
        source = rust / f"lib/rustlib/src/rust/library/rtstartup/{name}.rs"
        flags = ["--target=x86_64-pc-windows-gnu", "--emit=obj", f"--out-dir={folder}"]
        subprocess.run([rust / "bin/rustc", *flags, source], env={**os.environ, "RUSTC_BOOTSTRAP": "1"}, check=True)
    return {
        "CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER": "x86_64-w64-mingw32-gcc",
        "CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS": f"-Lnative={folder}",
    }


def qemu() -> Emulator:
    """Tests start other Arm programs, so it is the kernel that must hand each one to qemu."""
    install("qemu-user")
    variables = {**NO_DRIVER, "QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu", "QEMU_CPU": "neoverse-n1"}
    formats = "/proc/sys/fs/binfmt_misc"
    if Path(formats, "qemu-aarch64").exists():
        return Emulator([], variables)
    # Bytes 16 to 19 of an ELF file: it is position-independent, and for AArch64.
    rule = r":arm:M:16:\x03\x00\xb7\x00::/usr/bin/qemu-aarch64:"
    register = f'mount -t binfmt_misc none {formats} && printf %s "$0" >{formats}/register && exec "$@"'
    # In a namespace, which leaves the rest of the machine as it is. dash would drop Cargo's variables with hyphens.
    command = ["unshare", "--map-root-user", "--mount", "bash", "-c", register, rule]
    if subprocess.run([*command, "true"]).returncode:
        raise OSError("cannot register qemu in a namespace, which takes Linux 6.7; install qemu-user-binfmt")
    return Emulator(command, variables)


def debian_13() -> Path:
    """A system with wine 10. Debian 12 has wine 8, whose DX12 gives wrong values with no error."""
    system = TOOLS / "debian-13"
    if not system.exists():
        install("debootstrap")
        TOOLS.mkdir(parents=True, exist_ok=True)
        partial = system.with_suffix(".part")
        packages = "--include=wine,wine64,xvfb,mesa-vulkan-drivers"
        subprocess.run([*AS_ROOT, "rm", "-rf", "--one-file-system", partial], check=True)
        subprocess.run([*AS_ROOT, "debootstrap", "--variant=minbase", packages, "trixie", partial], check=True)
        partial.rename(system)
    return system.resolve()


def in_debian_13(*writable: Path) -> list[str]:
    """The start of a command that has that system's programs, and this machine's folders `writable`."""
    install("bubblewrap")
    system, command = debian_13(), ["bwrap"]
    for name in ["usr", "etc"]:
        command += ["--ro-bind", str(system / name), f"/{name}"]
    for name in ["bin", "lib", "lib64"]:
        command += ["--symlink", f"usr/{name}", f"/{name}"]
    for folder in ["/dev", "/proc", "/sys", "/tmp", *map(str, writable)]:
        command += ["--dev-bind", folder, folder]
    return command


@contextmanager
def wine(backend: str, folder: Path, fxc: Path | None) -> Iterator[Emulator]:
    """Runs the programs in `folder`, which also gets Windows's drive. `backend` is cpu, vulkan or dx12."""
    sandbox = in_debian_13(ROOT, folder)
    variables = {
        "HOME": str(folder),
        "XDG_RUNTIME_DIR": str(folder),
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
        # No offers to install .NET or a browser, and no debugger that waits for a click after a crash.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=" + (";d3dcompiler_47=n" if fxc else ""),
        "WGPU_BACKEND": "dx12" if backend == "dx12" else "vulkan",
        "LANG": "C.UTF-8",
    }
    if backend == "cpu":
        variables |= NO_DRIVER
    else:
        variables["VK_DRIVER_FILES"] = "/usr/share/vulkan/icd.d/lvp_icd.json"
        # Wine's DX12 calls lavapipe a GeForce GTX 470.
        variables |= {"GALLIVM_PERF": "nopt", "TAPEGRAD_REQUIRE_GPU": "1", "TAPEGRAD_SOFTWARE_GPU": "1"}
    if fxc:
        shutil.copy(fxc, folder / "d3dcompiler_47.dll")

    # Wine finds no GPU without a display. This one prints its number once it is ready.
    xvfb = [*sandbox, "--die-with-parent", "Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(xvfb, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as display:
        assert display.stdout
        if not (number := display.stdout.readline().strip()):
            raise OSError(f"Xvfb did not start: {' '.join(xvfb)}")
        variables["DISPLAY"] = f":{number}"
        environment = {**os.environ, **variables}
        try:
            # One server for all tests, since it takes seconds to start.
            (folder / "wine").mkdir()
            subprocess.run([*sandbox, "wineserver", "--persistent"], env=environment, check=True)
            command = [*sandbox, "/usr/lib/wine/wine64"]
            # A file, since wine's services keep it open, and complain of fonts all along.
            with (folder / "wineboot.log").open("w") as log:
                if subprocess.run([*command, "wineboot", "--init"], env=environment, stdout=log, stderr=log).returncode:
                    raise OSError(f"wine did not start:\n{Path(log.name).read_text()}")
            yield Emulator(command, variables, "Z:")
        finally:
            subprocess.run([*sandbox, "wineserver", "--kill"], env=environment)
            display.terminate()
