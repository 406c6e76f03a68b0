#!/usr/bin/env python3
"""Runs the tests that scripts/pack put beside this file, each in a process of its own.

Start it in the root of a copy of the repository. Variables such as TAPEGRAD_REQUIRE_GPU reach the tests.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

# These start first, in this order, so that none of them is left running alone at the end.
SLOW = [
    "conv::tests::",
    "endurance::",
    "suite/tensor::programs::",
    "suite/ops::table::",
    "programs/",
    "matmul::",
    "attention::",
    "mixed::",
]


@dataclass(frozen=True)
class Test:
    binary: Path
    name: str
    folder: str

    def __str__(self) -> str:
        return f"{self.binary.stem}/{self.name}"

    def priority(self) -> int:
        return next((place for place, part in enumerate(SLOW) if part in str(self)), len(SLOW))


@dataclass(frozen=True)
class Outcome:
    test: Test
    failure: str | None
    seconds: float
    output: str


class Runner:
    def __init__(self, environment: dict[str, str], limit: float, emulator: Sequence[str] = ()) -> None:
        self.environment, self.limit, self.emulator = environment, limit, emulator
        self.groups: set[int] = set()

    def listed(self, binary: Path, folder: str, *flags: str) -> list[Test]:
        command = [*self.emulator, str(binary), "--list", "--format=terse", *flags]
        lines = subprocess.check_output(command, env=self.environment, text=True).splitlines()
        return [Test(binary, line.removesuffix(": test"), folder) for line in lines]

    def run(self, test: Test) -> Outcome:
        start = time.monotonic()
        # A file, since a child that outlives the test would hold a pipe open.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                [*self.emulator, test.binary, "--exact", test.name, "--nocapture"],
                cwd=test.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            self.groups.add(process.pid)
            try:
                failure = f"exit status {process.returncode}" if process.wait(self.limit) else None
            except subprocess.TimeoutExpired:
                failure = f"over the limit of {self.limit:g} s"
            self.kill(process.pid)
            process.wait()
            log.seek(0)
            output = log.read()
        if not failure and "test result: ok. 1 passed" not in output:
            failure = "it ended without a result"
        return Outcome(test, failure, time.monotonic() - start, output)

    def kill(self, group: int) -> None:
        """Ends a test, and any program that it started."""
        self.groups.discard(group)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def run_all(self, tests: list[Test], jobs: int) -> list[Outcome]:
        outcomes: list[Outcome] = []
        adapters: set[str] = set()
        pool = ThreadPoolExecutor(jobs)
        try:
            for future in as_completed([pool.submit(self.run, test) for test in tests]):
                outcomes.append(outcome := future.result())
                for adapter in set(re.findall(r"GPU tests (?:run on|are NOT run).*", outcome.output)) - adapters:
                    adapters.add(adapter)
                    print(adapter)
                print(f"{'FAIL' if outcome.failure else 'ok':4} {outcome.seconds:6.1f} s  {outcome.test}", flush=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for group in list(self.groups):
                self.kill(group)
        print("", *sorted(adapters), sep="\n")
        return outcomes


def report(outcomes: list[Outcome], ignored: list[Test], seconds: float) -> bool:
    """Prints the summary, and returns whether the run passed."""
    print("The slowest:")
    for outcome in sorted(outcomes, key=lambda outcome: -outcome.seconds)[:10]:
        print(f"{outcome.seconds:11.1f} s  {outcome.test}")
    failed = [outcome for outcome in outcomes if outcome.failure]
    for outcome in failed:
        print(f"\n---- {outcome.test}: {outcome.failure}\n{outcome.output.strip()}")
    print()
    for test in ignored:
        print(f"ignored: {test}")
    for outcome in failed:
        print(f"failed: {outcome.test}")
    print(f"{seconds:.0f} s in all" if outcomes else "No test matches.")
    print(f"{len(outcomes) - len(failed)} passed, {len(failed)} failed")
    return bool(outcomes) and not failed


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only the tests whose BINARY/NAME contains one of these")
    parser.add_argument("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="tests at a time")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="the limit for one test")
    arguments = parser.parse_args()
    if arguments.jobs < 1 or not arguments.timeout > 0:
        parser.error("--jobs and --timeout must be positive")
    if not Path("tests/fixtures").is_dir():
        parser.error("the tests read their fixtures from the repository, so start this in its root")

    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(Path(__file__).with_name("tests.tar.xz"), "r|xz") as archive:
            # The archive is our own. Older Pythons lack the argument `filter`, and newer ones warn without one.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(scratch)
        manifest = json.loads(Path(scratch, "manifest.json").read_text())
        programs = {f"CARGO_BIN_EXE_{name}": str(Path(scratch, name)) for name in manifest["programs"]}
        runner = Runner({**os.environ, **programs}, arguments.timeout)
        tests, ignored = [], []
        for name, folder in manifest["tests"].items():
            tests += runner.listed(Path(scratch, name), folder)
            ignored += runner.listed(Path(scratch, name), folder, "--ignored")
        tests = [test for test in tests if any(part in str(test) for part in arguments.filters or [""])]
        chosen = sorted((test for test in tests if test not in ignored), key=Test.priority)
        outcomes = runner.run_all(chosen, arguments.jobs)
    return report(outcomes, [test for test in tests if test in ignored], time.monotonic() - start)


if __name__ == "__main__":
    # The tests have sessions of their own, so only `run_all` can end them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(0 if main() else 1)
