"""Runs one of the GPU check's timed programs in PyTorch, and writes its result. On a GPU it also
times it, eagerly and through torch.compile, and prints the times as JSON.

With no program, it prints PyTorch's version if that can use the device.
"""

# Only a machine that runs the GPU check needs PyTorch.
# mypy: disable-error-code="import-not-found"

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from tensors import Tensor, read_tensors, write_tensors

REPEATS = 15

# Their parameters are named as in the cases, and all tensors are bf16.
PROGRAMS: dict[str, Callable[..., Any]] = {
    "bias_gelu": lambda x, bias: functional.gelu(x + bias),
    "softmax": lambda x: x.softmax(-1),
    "layer_norm": lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias, 1e-5),
    "rms_norm": lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-6),
    "column_sum": lambda x: x.sum(0),
    "transpose": lambda x: x.t().contiguous(),
    "matmul": lambda a, b: torch.matmul(a, b),
}


def seconds_on_gpu(program: Callable[..., Any], inputs: dict[str, Any]) -> float:
    """Replays a CUDA graph, so that Python's time is left out, from a cold L2 cache."""
    for _ in range(3):  # It compiles and tunes here.
        program(**inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        program(**inputs)
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    eviction = torch.empty(8 * l2_bytes, dtype=torch.uint8, device="cuda")
    samples = []
    for _ in range(REPEATS):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        eviction.zero_()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        samples.append(start.elapsed_time(stop) / 1e3)
    return float(median(samples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument("--program", choices=PROGRAMS)
    parser.add_argument("--inputs", type=Path)
    parser.add_argument("--outputs", type=Path)
    options = parser.parse_args()
    if not options.program:
        torch.zeros(1, device=options.device)
        print(torch.__version__)
        return

    program = PROGRAMS[options.program]
    inputs = {
        name: torch.tensor(tensor.stored.view(np.int16), device=options.device).view(torch.bfloat16)
        for name, tensor in read_tensors(options.inputs).items()
    }
    bits = program(**inputs).view(torch.int16).cpu().numpy()
    write_tensors(options.outputs, {"0": Tensor("bf16", bits.view(np.uint16))})
    times = {}
    if options.device == "cuda":
        times["eager_seconds"] = seconds_on_gpu(program, inputs)
        times["compiled_seconds"] = seconds_on_gpu(torch.compile(program), inputs)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
