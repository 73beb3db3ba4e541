#!/usr/bin/env python3
"""Runs each case on the GPU, against the interpreter and the simulator and under
compute-sanitizer, and prints each kernel's bandwidth beside a device-to-device copy's."""

import argparse
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from cases import Case, make_inputs
from tensors import difference, read_tensors, write_tensors

BUNDLE = Path(__file__).resolve().parent.parent
SANITIZER_TOOLS = ("memcheck", "initcheck", "racecheck", "synccheck")
MOCK_GPU = "Kiln mock driver"
SECTOR_BYTES = 32
COMMAND_TIMEOUT_SECONDS = 600


class CheckError(Exception):
    pass


def call(program: str | Path, *arguments: object, status: int = 0) -> str:
    """Runs one of the bundle's programs, or another by its whole path. Returns its stdout."""
    command = [str(BUNDLE / "bin" / program), *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=COMMAND_TIMEOUT_SECONDS
    )
    if done.returncode != status:
        what = " ".join([Path(program).name, *command[1:3]])
        output = (done.stdout + done.stderr).strip()[:2000]
        raise CheckError(f"{what} exited with {done.returncode}, not {status}: {output}")
    return done.stdout


@contextlib.contextmanager
def private_daemon(kilnd: Path, folder: Path) -> Iterator[None]:
    path = str(folder / "socket")
    os.environ["KILN_SERVER"] = f"unix:{path}"
    command = [str(kilnd), "--listen", f"unix:{path}", "--cache-dir", f"{folder}/cache"]
    log = folder / "kilnd.log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as daemon:
        try:
            deadline = time.monotonic() + 60
            while True:
                with socket.socket(socket.AF_UNIX) as probe:
                    if probe.connect_ex(path) == 0:
                        break
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise CheckError(f"kilnd did not start: {log.read_text()}")
                time.sleep(0.02)
            yield
        finally:
            daemon.terminate()


def find_sanitizer() -> Path | None:
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_PATH', '/usr/local/cuda')}/bin"]
    found = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None


class CaseCheck:
    """One case, and the files that its steps pass on."""

    def __init__(self, path: Path, scratch: Path, options: argparse.Namespace):
        self.case, self.options = Case(path), options
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.artifact = self.folder / "case.kiln"
        self.parameters: list[dict[str, Any]] = []
        self.benches: list[tuple[str, list[dict[str, Any]]]] = []
        self.failed = False

    def attempt(self, what: str, step: Callable[[], object]) -> None:
        try:
            step()
        except (CheckError, ValueError, LookupError, OSError, subprocess.TimeoutExpired) as error:
            self.failed = True
            print(f"FAIL {self.case.path.name} ({what}): {error}", flush=True)

    def check(self) -> None:
        self.attempt("compile", self.compile)
        if self.failed:
            return
        for position, line in enumerate(self.case.directive("run")):
            # The other tools are slow, and look for faults that seldom depend on the shape.
            tools = SANITIZER_TOOLS if position == 0 else SANITIZER_TOOLS[:1]
            self.attempt(f"run: {line}", partial(self.check_run, line, tools))
        for line in self.case.directive("refuse"):
            self.attempt(f"refuse: {line}", partial(self.check_refusal, line))
        for line in self.case.directive("bench"):
            sizes = self.case.directive("run")[0] if self.options.small else line
            self.attempt(f"bench: {sizes}", partial(self.count_bytes, sizes))
        if not self.failed:
            print(f"ok   {self.case.path.name}", flush=True)

    def compile(self) -> None:
        if not self.case.directive("run"):
            raise CheckError("the case has no `// run:` line")
        flags = ("--entry", self.case.entry, "--arch", self.options.arch, "-o", self.artifact)
        call("kiln", "compile", self.case.path, *flags)
        described = json.loads(call("kiln", "inspect", self.artifact, "--json"))
        self.parameters = described["entry_points"][0]["parameters"]

    def write_inputs(self, line: str) -> None:
        write_tensors(self.folder / "in", make_inputs(self.parameters, line, self.options.seed))

    def files(self, outputs: str) -> list[object]:
        (self.folder / outputs).unlink(missing_ok=True)
        return ["--inputs", self.folder / "in", "--outputs", self.folder / outputs]

    def run_on(self, device: str, outputs: str) -> list[object]:
        return ["run", self.artifact, "--device", device, *self.files(outputs)]

    def compare_gpu_with(self, other: str) -> None:
        got, wanted = read_tensors(self.folder / "gpu"), read_tensors(self.folder / other)
        if problem := difference(got, wanted, self.case.exact):
            raise CheckError(f"the GPU and the {other} disagree: {problem}")

    def check_run(self, line: str, tools: tuple[str, ...]) -> None:
        self.write_inputs(line)
        entry = ("--entry", self.case.entry)
        call("kiln-opt", self.case.path, "--interpret", *entry, *self.files("interpreter"))
        call("kiln", *self.run_on("sim", "simulator"))
        call("kiln", *self.run_on("cuda", "gpu"))
        self.compare_gpu_with("interpreter")
        self.compare_gpu_with("simulator")
        for tool in tools if self.options.sanitizer else ():
            flags = ("--tool", tool, "--error-exitcode", 99)
            call(self.options.sanitizer, *flags, BUNDLE / "bin/kiln", *self.run_on("cuda", "gpu"))
            self.compare_gpu_with("interpreter")

    def check_refusal(self, line: str) -> None:
        self.write_inputs(line)
        for device in ("sim", "cuda"):
            call("kiln", *self.run_on(device, "refused"), status=1)
            if (self.folder / "refused").exists():
                raise CheckError(f"a refused run on {device} wrote results")

    def count_bytes(self, line: str) -> None:
        """The simulator tells how much each launch must read and write."""
        self.write_inputs(line)
        call("kiln", *self.run_on("sim", "simulator"), "--stats", self.folder / "stats")
        call("kiln", *self.run_on("cuda", "gpu"))
        self.compare_gpu_with("simulator")
        launches = json.loads((self.folder / "stats").read_text())["launches"]
        self.benches.append((line, [launch for launch in launches if launch["blocks"]]))
        for name in ("in", "simulator", "gpu"):
            (self.folder / name).unlink()

    def time_launches(self, gpu: dict[str, Any], line: str, launches: list[dict[str, Any]]) -> None:
        self.write_inputs(line)
        sizes = [SECTOR_BYTES * launch["unique_sectors"] for launch in launches]
        times = json.loads(
            call("kiln-timer", self.artifact, self.case.entry, self.folder / "in", *sizes)
        )
        (self.folder / "in").unlink()
        for launch, size, timed in zip(launches, sizes, times, strict=True):
            seconds, copy_seconds = timed["seconds"], timed["copy_seconds"]
            figures = (
                f"{seconds * 1e6:9.1f} {size / seconds / 1e9:7.0f} "
                f"{size / copy_seconds / 1e9:9.0f} {copy_seconds / seconds:7.0%}"
            )
            if gpu["name"] == MOCK_GPU:
                figures = " not measured: the driver is a mock"
            elif size < 2 * gpu["l2_bytes"]:
                figures += "  (small: under twice the L2 cache)"
            name = f"{self.case.path.stem} {line}"
            print(f"{name:40} {launch['kernel'][:13]:13} {size / 1e6:8.1f} {figures}", flush=True)


def print_bandwidth(checks: list[CaseCheck], gpu: dict[str, Any]) -> None:
    print(f"\n{'case':40} {'kernel':13} {'MB':>8} {'us':>9} {'GB/s':>7} copy GB/s of copy")
    for check in checks:
        for line, launches in check.benches:
            check.attempt(f"bench: {line}", partial(check.time_launches, gpu, line, launches))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path, help=".kir files or folders (default: all)")
    parser.add_argument("--arch", help="the target to compile for (default: the GPU's own)")
    parser.add_argument("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))))
    parser.add_argument("--seed", type=int, default=0, help="for the random inputs")
    parser.add_argument("--no-sanitizer", action="store_true", help="skip compute-sanitizer")
    parser.add_argument("--small", action="store_true", help="time each case's first run instead")
    options = parser.parse_args()
    given = options.cases or [BUNDLE / "cases"]
    options.cases = [p for g in given for p in (sorted(g.rglob("*.kir")) if g.is_dir() else [g])]
    if not options.cases or options.jobs < 1:
        parser.error("there must be at least one case and one job")
    options.sanitizer = None if options.no_sanitizer else find_sanitizer()
    return options


def main() -> int:
    options = parse_options()
    gpu = json.loads(call("kiln-timer"))
    options.arch = options.arch or gpu["arch"]
    driver = f"{gpu['driver'] // 1000}.{gpu['driver'] % 1000 // 10}"
    print(f"{gpu['name']} ({gpu['arch']}), CUDA {driver} driver, code for {options.arch}")

    with (
        tempfile.TemporaryDirectory(prefix="kiln-") as scratch,
        private_daemon(BUNDLE / "bin/kilnd", Path(scratch)),
    ):
        checks = [CaseCheck(path, Path(scratch), options) for path in options.cases]
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(CaseCheck.check, checks))
        # Only now, when nothing else uses the GPU.
        print_bandwidth(checks, gpu)

    failed = sum(check.failed for check in checks)
    print(f"\n{len(checks) - failed} passed, {failed} failed")
    if not options.sanitizer:
        reason = "--no-sanitizer was given" if options.no_sanitizer else "it was not found on PATH"
        print(f"compute-sanitizer did NOT run: {reason}")
    if gpu["name"] == MOCK_GPU:
        print("The driver is a mock: nothing ran on a GPU.")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (CheckError, OSError) as problem:
        print(f"gpu-check: error: {problem}", file=sys.stderr)
        sys.exit(3)
