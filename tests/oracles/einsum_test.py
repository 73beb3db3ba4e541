"""Random tensor networks: their results against numpy.einsum, and their order against opt_einsum.

Integers wrap, and floats hold small whole numbers, so every result must be equal.
$KILN_ORACLE_PROGRAMS sets how many networks are tried.
"""

import math
import os
import random
import re
import string
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import opt_einsum

from tensors import Tensor, read_tensors, write_tensors

KILN_OPT = Path(os.environ.get("KILN_BIN_DIR", "build/bin")) / "kiln-opt"
COUNT = int(os.environ.get("KILN_ORACLE_PROGRAMS", "60"))


class Network:
    """As einsum writes one: a letter is an edge, and a word is a node."""

    def __init__(self, words, output, sizes, dtype="i64", symbolic=""):
        self.words, self.output, self.sizes, self.dtype = words, output, sizes, dtype
        self.symbolic = symbolic
        self.equation = f"{','.join(words)}->{output}"
        self.shapes = [tuple(sizes[edge] for edge in word) for word in words]

    def type_of(self, word):
        extents = [edge if edge in self.symbolic else str(self.sizes[edge]) for edge in word]
        return f"{self.dtype}[{', '.join(extents)}]" if word else self.dtype

    def function(self, name="main"):
        parameters = ", ".join(f"%t{i}: {self.type_of(w)}" for i, w in enumerate(self.words))
        lines = [f"func @{name}({parameters}) -> {self.type_of(self.output)}"]
        lines[0] += " ungraph(policy=contract) {"
        for edge in sorted(set("".join(self.words))):
            axis = f"open={self.output.index(edge)}" if edge in self.output else ""
            lines.append(f"  %{edge} = edge({axis})")
        for i, word in enumerate(self.words):
            lines.append(f"  node({', '.join([f'%t{i}', *(f'%{edge}' for edge in word)])})")
        return "\n".join([*lines, "}\n"])


def wild_network(seed):
    """With scalars, diagonals, edges on any number of nodes, symbols and empty axes."""
    draw = random.Random(seed)
    is_large = seed % 6 == 0  # Too large for the optimal search.
    edges = string.ascii_lowercase[: draw.randint(1, 7)]
    count = draw.randint(13, 24) if is_large else draw.randint(1, 6)
    words = ["".join(draw.choices(edges, k=draw.randint(0, 4))) for _ in range(count)]
    used = sorted(set("".join(words)))
    output = "".join(draw.sample(used, draw.randint(0, min(len(used), 4))))
    sizes = {edge: draw.choice([1, 2, 2, 3, 3, 4] * 6 + [0]) for edge in edges}
    dtype = "i64" if is_large else draw.choice(["i32", "i64", "f32", "f64"])
    return Network(words, output, sizes, dtype, [edge for edge in edges if draw.random() < 0.4])


def plain_network(seed):
    """Each edge is open or joins several nodes, so no tensor shrinks before its first step."""
    draw = random.Random(seed)
    words, output, sizes = [""] * draw.randint(3, 7), "", {}
    for edge in string.ascii_lowercase[: draw.randint(len(words), 2 * len(words))]:
        ends = draw.choice([1, 2, 2, 2, 2, 3])
        for node in draw.sample(range(len(words)), ends):
            words[node] += edge
        output += edge if ends == 1 or draw.random() < 0.1 else ""
        sizes[edge] = draw.randint(2, 16)
    return Network(words, output, sizes)


def path_of(remark, count):
    """The order in a remark, as positions in opt_einsum's shrinking list of operands."""
    operands, path = [f"%t{i}" for i in range(count)], []
    for result, left, right in re.findall(r"(#\d+) = (\S+) \* ([^\s,]+)", remark):
        path.append((operands.index(left), operands.index(right)))
        operands = [name for name in operands if name not in (left, right)] + [result]
    return path


class EinsumTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def kiln_opt(self, text, *flags):
        (self.folder / "network.kir").write_text(text)
        command = [KILN_OPT, self.folder / "network.kir", *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        self.assertEqual(done.returncode, 0, f"{done.stderr}\n{text}")
        return done

    def test_results_are_einsums(self):
        inputs, outputs = self.folder / "in", self.folder / "out"
        for seed in range(COUNT):
            network, numbers = wild_network(seed), np.random.default_rng(seed)
            tensors = [Tensor.of(network.dtype, numbers.integers(-3, 4, s)) for s in network.shapes]
            write_tensors(inputs, {f"t{i}": tensor for i, tensor in enumerate(tensors)})
            wanted = np.einsum(network.equation, *(tensor.stored for tensor in tensors))
            for passes in ([], ["--passes=contract-networks"]):
                with self.subTest(seed=seed, passes=passes, equation=network.equation):
                    files = ("--inputs", inputs, "--outputs", outputs)
                    self.kiln_opt(network.function(), *passes, "--interpret", *files)
                    got = read_tensors(outputs)["0"].stored
                    np.testing.assert_array_equal(got, wanted, strict=True)

    def test_order_costs_at_most_a_tenth_more_than_opt_einsums_best(self):
        networks = [plain_network(seed) for seed in range(COUNT)]
        worst = 0.0
        for seed, network in enumerate(networks):
            with self.subTest(seed=seed, equation=network.equation):
                done = self.kiln_opt(network.function(), "--passes=contract-networks", "--remarks")
                ours, best = (
                    opt_einsum.contract_path(
                        network.equation, *network.shapes, shapes=True, optimize=order
                    )[1].opt_cost
                    for order in (path_of(done.stderr, len(network.words)), "optimal")
                )
                reported = float(re.search(r"takes (\S+) flops", done.stderr)[1])
                self.assertTrue(math.isclose(reported, ours), f"{reported} is not {ours}")
                worst = max(worst, float(ours / best))
                self.assertLessEqual(float(ours / best), 1.1)
        print(f"The worst of {len(networks)} orders costs {worst:.3f} times opt_einsum's best.")


if __name__ == "__main__":
    unittest.main()
