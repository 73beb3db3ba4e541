"""The quick start's last step: runs examples/layer_norm.kir's artifact and checks its numbers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from tensors import Tensor, difference, read_tensors, write_tensors


def main(artifact: Path) -> int:
    random = np.random.default_rng()
    shapes = {"x": (2, 16, 768), "gain": (768,), "bias": (768,)}
    arguments = {name: Tensor.of("f32", random.normal(size=size)) for name, size in shapes.items()}
    inputs, outputs, stats = (
        artifact.with_name(name) for name in ("in.safetensors", "out.safetensors", "stats.json")
    )
    write_tensors(inputs, arguments)
    command = ["kiln", "run", str(artifact), "--device", "sim"]
    command += [f"--inputs={inputs}", f"--outputs={outputs}", f"--stats={stats}"]
    print("$", *command, flush=True)
    subprocess.run(command, check=True)

    x, gain, bias = (tensor.stored.astype(np.float64) for tensor in arguments.values())
    centered = x - x.mean(axis=-1, keepdims=True)
    wanted = centered / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gain + bias
    results = read_tensors(outputs)
    if problem := difference(results, {"0": Tensor.of("f32", wanted)}, exact=False):
        print(f"WRONG: {problem}", file=sys.stderr)
        return 1

    got = results["0"].stored
    launches = json.loads(stats.read_text())["launches"]
    print("Kiln: ", got[0, 0, :4], "...")
    print("NumPy:", wanted[0, 0, :4], "...")
    print(f"All {got.size} values match; the largest error is {np.abs(got - wanted).max():.1e}.")
    print(f"Kernel launches: {len(launches)}")
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
