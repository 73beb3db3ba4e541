"""Each math function's kernel, on the simulator, against NumPy's long double.

The bounds are those of docs/language.md. Halves are tried on every value, and other floats on as
many as $KILN_MATH_SAMPLES says. The simulator's `.approx` instructions are correctly rounded and a
GPU's are not, so the errors that this prints may be less than a GPU's.
"""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np

from gpu_check import private_daemon
from tensors import Tensor, read_tensors, storage_type, write_tensors

BIN = Path(os.environ.get("KILN_BIN_DIR", "build/bin"))
LANGUAGE = Path(__file__).resolve().parents[2] / "docs/language.md"
SAMPLES = int(os.environ.get("KILN_MATH_SAMPLES", "20000"))
WIDE = np.longdouble

# The bits of the significand, and the greatest exponent.
FORMATS = {"f16": (11, 15), "bf16": (8, 127), "f32": (24, 127), "f64": (53, 1023)}
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, np.inf, -np.inf, np.nan]


def erf(x):
    """By a series whose terms all have one sign. From 7 on, no f64 tells it from 1."""
    x = np.clip(x, -7, 7)
    term, total = x, x
    for n in range(1, 160):
        term = term * (2 * x * x) / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(WIDE(1)))


def in_f64(function):
    """For what IEEE 754 rounds correctly. Through a long double, an f64 would be rounded twice."""
    return lambda *operands: function(*(x.astype(np.float64) for x in operands)).astype(WIDE)


REFERENCES = {
    "sqrt": in_f64(np.sqrt),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "div": in_f64(np.divide),
    "pow": np.power,
}
BINARY = ("div", "pow")


def documented_bounds(dtype):
    text = LANGUAGE.read_text()
    ops = re.findall(r"`(\w+)`", re.search(r"^\| \| `rsqrt`.*", text, re.M)[0])
    row = re.search(rf"^\|[^|]*`{dtype}`[^|]*((?:\| \d+ )+)\|$", text, re.M)[1]
    return {"sqrt": 0, "div": 0} | dict(zip(ops, map(int, re.findall(r"\d+", row)), strict=True))


def ordinal(values, dtype):
    """How many floats the nearest one to each magnitude is from 0. Infinity is the last."""
    bits, greatest = FORMATS[dtype]
    least = 1 - greatest
    size = np.minimum(np.abs(values), np.ldexp(WIDE(1), greatest + 1))
    exponent = np.frexp(np.maximum(size, np.ldexp(WIDE(1), least)))[1] - 1
    within = np.rint(np.ldexp(size, bits - 1 - exponent))
    return np.ldexp((exponent - least).astype(WIDE), bits - 1) + within


def errors(got, wanted, dtype):
    """In ULPs from the correctly rounded result. A wrong sign or a wrong NaN is infinitely far."""
    distance = np.abs(ordinal(got, dtype) - ordinal(wanted, dtype))
    distance[np.signbit(got) != np.signbit(wanted)] = np.inf
    distance[np.isnan(got) | np.isnan(wanted)] = np.inf
    distance[np.isnan(got) & np.isnan(wanted)] = 0
    return distance


def make_operands(dtype, random):
    storage = storage_type(dtype)
    if storage.itemsize == 2:
        x = np.arange(2**16, dtype=np.uint16).view(storage)
        y = random.permutation(x)
    else:
        # Any bits, the range where the functions bend, and the range where exp is finite.
        count, reach = SAMPLES // 4, 0.75 * FORMATS[dtype][1]
        x, y = (np.frombuffer(random.bytes(count * storage.itemsize), storage) for _ in "xy")
        near, far = random.uniform(-6, 6, (2, count)), random.uniform(-reach, reach, (2, count))
        x = np.concatenate([x, near[0], far[0], np.abs(near[1])]).astype(storage)
        y = np.concatenate([y, near[1], np.rint(near[0]), far[1]]).astype(storage)
    special = (Tensor.of(dtype, grid.ravel()).stored for grid in np.meshgrid(SPECIAL, SPECIAL))
    return [Tensor(dtype, np.concatenate(parts)) for parts in zip((x, y), special, strict=True)]


def program(dtype):
    tensor = f"{dtype}[n]"
    results = ", ".join([tensor] * len(REFERENCES))
    return "\n".join(
        [
            f"func @math(%x: {tensor}, %y: {tensor}) -> ({results}) {{",
            *(f"  %{op} = {op}({'%x, %y' if op in BINARY else '%x'})" for op in REFERENCES),
            f"  return {', '.join(f'%{op}' for op in REFERENCES)}",
            "}",
        ]
    )


class MathTest(unittest.TestCase):
    def setUp(self):
        self.assertGreater(np.finfo(WIDE).nmant, 60, "long double is no wider than f64 here")
        self.enterContext(np.errstate(all="ignore"))

    def simulate(self, dtype, x, y):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (folder / "math.kir").write_text(program(dtype))
        write_tensors(folder / "in", {"x": x, "y": y})
        with private_daemon(BIN / "kilnd", folder):
            for command in (
                "compile math.kir --arch sm_90 -o math.kiln",
                "run math.kiln --device sim --inputs in --outputs out",
            ):
                subprocess.run([BIN.resolve() / "kiln", *command.split()], cwd=folder, check=True)
        results = read_tensors(folder / "out")
        return {op: results[str(i)].values.astype(WIDE) for i, op in enumerate(REFERENCES)}

    def test_errors_are_within_the_documented_bounds(self):
        for dtype in FORMATS:
            operands, bounds = (
                make_operands(dtype, np.random.default_rng(0)),
                documented_bounds(dtype),
            )
            x, y = (operand.values.astype(WIDE) for operand in operands)
            worst = {}
            for op, got in self.simulate(dtype, *operands).items():
                wanted = REFERENCES[op](x, y) if op in BINARY else REFERENCES[op](x)
                distance = errors(got, wanted, dtype)
                at = np.argmax(distance)
                worst[op] = distance[at]
                with self.subTest(dtype=dtype, op=op):
                    case = f"x={x[at]}, y={y[at]}: {got[at]}, not {wanted[at]}"
                    self.assertLessEqual(worst[op], bounds[op], case)
            print(
                f"{dtype}, {x.size} values:", ", ".join(f"{op} {e:.0f}" for op, e in worst.items())
            )

    def test_the_measure_counts_floats(self):
        for dtype in ("f16", "f32", "f64"):
            info = np.finfo(storage_type(dtype))
            start = np.array([0, info.tiny, 1, 1.5, info.max], info.dtype)
            after = np.nextafter(start, info.dtype.type(np.inf))
            self.assertEqual(list(errors(after.astype(WIDE), start.astype(WIDE), dtype)), [1] * 5)
        got, wanted = np.array([[0.0, np.nan, 1, np.nan], [-0.0, 1, 1 + 2**-25, np.nan]], WIDE)
        self.assertEqual(list(errors(got, wanted, "f32")), [np.inf, np.inf, 0, 0])


if __name__ == "__main__":
    unittest.main()
