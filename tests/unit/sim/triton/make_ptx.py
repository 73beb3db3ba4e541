"""Writes the PTX files of this folder. Run it with the Python that tests/bench/run.sh installs."""

# Triton has no type information, and only the benchmark's own environment installs it.
# mypy: disable-error-code="import-not-found, import-untyped", allow-untyped-decorators

import os
import tempfile
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TILE = tl.constexpr(64)
STEP = tl.constexpr(32)


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    transposed: tl.constexpr,
) -> None:
    """c = a @ b. If `transposed`, a and b are stored by columns."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for first in range(0, k, STEP):
        across = first + tl.arange(0, STEP)[None, :]
        down = first + tl.arange(0, STEP)[:, None]
        left = a + (across * m + rows if transposed else rows * k + across)
        right = b + (columns * k + down if transposed else down * n + columns)
        total += tl.dot(
            tl.load(left, (rows < m) & (across < k), other=0.0),
            tl.load(right, (down < k) & (columns < n), other=0.0),
        )
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def write(name: str, dtype: str, transposed: bool) -> None:
    signature = {"a": dtype, "b": dtype, "c": "*fp32", "m": "i32", "n": "i32", "k": "i32"}
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(signature))}
    signature["transposed"] = "constexpr"
    kernel = triton.compile(
        ASTSource(matmul, signature, {"transposed": transposed}, aligned),
        target=GPUTarget("cuda", 80, 32),
        options={"num_warps": 4, "num_stages": 3},
    )
    header = f"// Made by make_ptx.py with Triton {triton.__version__}.\n"
    header += f"// Dynamic shared bytes: {kernel.metadata.shared}\n"
    Path(__file__).with_name(name).write_text(header + kernel.asm["ptx"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRITON_CACHE_DIR=cache, TRITON_DISABLE_LINE_INFO="1")
        write("f16.ptx", "*fp16", transposed=False)
        write("bf16_transposed.ptx", "*bf16", transposed=True)
        write("tf32.ptx", "*fp32", transposed=False)
