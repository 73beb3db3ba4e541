"""The GPU check's table of times, and its targets for an H100."""

from dataclasses import dataclass
from statistics import geometric_mean


@dataclass(frozen=True)
class Timing:
    name: str
    peer: str
    launches: int
    bytes: int  # Of the arguments and the results.
    seconds: float
    copy_seconds: float
    eager_seconds: float | None = None
    compiled_seconds: float | None = None


def microseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e6:.1f}"


def figures(timing: Timing, l2_bytes: int) -> str:
    if not timing.seconds:
        return " nothing ran"
    return (
        f"{microseconds(timing.seconds):>9} {timing.bytes / timing.seconds / 1e9:7.0f} "
        f"{timing.copy_seconds / timing.seconds:7.0%} {microseconds(timing.eager_seconds):>9} "
        f"{microseconds(timing.compiled_seconds):>11}"
        + "  (small: under twice the L2 cache)"
        * (timing.bytes < 2 * l2_bytes)
    )


def print_verdict(claim: str, share: float | None, target: float) -> None:
    if share is None:
        print(f"{claim}: not measured")
    else:
        verdict = "met" if share >= target else "MISSED"
        print(f"{claim}: {share:.0%} (target {target:.0%}: {verdict})")


def print_targets(timings: list[Timing]) -> None:
    memory_bound = [t for t in timings if t.peer not in ("", "matmul")]
    of_copy = [t.copy_seconds / t.seconds for t in memory_bound]
    of_inductor = [t.compiled_seconds / t.seconds for t in memory_bound if t.compiled_seconds]
    of_cublas = [
        t.eager_seconds / t.seconds for t in timings if t.peer == "matmul" and t.eager_seconds
    ]
    print_verdict("Memory-bound, the least of a copy's bandwidth", min(of_copy, default=None), 0.9)
    mean = geometric_mean(of_inductor) if of_inductor else None
    print_verdict("Memory-bound, of torch.compile's speed in geometric mean", mean, 1)
    print_verdict("Matmul, of cuBLAS's speed", min(of_cublas, default=None), 0.55)


def print_speed(timings: list[Timing], l2_bytes: int, *, is_mock: bool) -> None:
    print(f"\n{'case':36} launches {'MB':>8} {'us':>9} {'GB/s':>7} of copy  eager us compiled us")
    for timing in timings:
        rest = " not measured: the driver is a mock" if is_mock else figures(timing, l2_bytes)
        print(f"{timing.name:36} {timing.launches:8} {timing.bytes / 1e6:8.1f} {rest}")
    print()
    print_targets([] if is_mock else timings)
