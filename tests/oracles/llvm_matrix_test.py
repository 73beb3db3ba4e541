"""Random matrix programs, before and after lower-matrix, against LLVM's llvm.matrix.* intrinsics.

Integers wrap, and floats hold small whole numbers, so every result must be equal.
$KILN_ORACLE_PROGRAMS sets how many programs are tried.
"""

import os
import random
import subprocess
import tempfile
import unittest
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tensors import Tensor, read_tensors, storage_type, write_tensors

KILN_OPT = Path(os.environ.get("KILN_BIN_DIR", "build/bin")) / "kiln-opt"
LLVM_TYPES = {"i32": "i32", "i64": "i64", "f32": "float", "f64": "double"}
BUFFER = 64  # Elements.
LARGEST_INPUT = 3
LARGEST_EXACT = 2**24


@dataclass(frozen=True)
class Matrix:
    name: str
    rows: int
    cols: int
    bound: int  # On the size of its elements.

    @property
    def size(self):
        return self.rows * self.cols


class Program:
    """One program, written in both languages at once. They share the names of values."""

    def __init__(self, seed):
        self.random, self.seed = random.Random(seed), seed
        self.dtype = self.random.choice(list(LLVM_TYPES))
        self.element = LLVM_TYPES[self.dtype]
        self.is_float = self.dtype[0] == "f"
        self.kiln, self.llvm, self.declarations = [], [], set()
        self.inputs = {"buffer": self.draw(BUFFER), "c": Tensor.of("bool", seed % 2)}
        self.buffer, self.buffer_bound = "%buffer", LARGEST_INPUT
        self.values, self.unused, self.count = [], [], 0

        steps = [self.multiply, self.transpose, self.transpose, self.elementwise, self.elementwise]
        steps += [self.scale, self.select, self.load, self.store, self.loop]
        for _ in range(self.random.randint(3, 16)):
            self.random.choice(steps)()

    def draw(self, size):
        numbers = [self.random.randint(-LARGEST_INPUT, LARGEST_INPUT) for _ in range(size)]
        return Tensor.of(self.dtype, numbers)

    def side(self):
        return self.random.choice([1, 2, 2, 3, 3, 4])

    def vector(self, size):
        return f"<{size} x {self.element}>"

    def typed(self, matrix):
        return f"{self.vector(matrix.size)} {matrix.name}"

    def literals(self, numbers):
        return ", ".join(f"{self.element} {n}" for n in numbers)

    def fresh(self, rows, cols, bound):
        self.count += 1
        return Matrix(f"%v{self.count}", rows, cols, bound)

    def publish(self, matrix):
        self.values.append(matrix)
        self.unused.append(matrix)

    def define(self, rows, cols, bound, kiln, llvm):
        matrix = self.fresh(rows, cols, bound)
        self.kiln.append(f"{matrix.name} = {kiln}")
        self.llvm.append(f"{matrix.name} = {llvm}")
        return matrix

    def intrinsic(self, result, name, sizes, arguments):
        name = "@llvm.matrix." + ".".join([name, *(f"v{size}{self.dtype}" for size in sizes)])
        name += ".i64" if "column" in name else ""
        types = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
        self.declarations.add(f"declare {result} {name}({types})")
        return f"call {result} {name}({', '.join(arguments)})"

    def operand(self, rows=None, cols=None):
        """Mostly a value that has no user yet. Now and then its shape conflicts."""
        pool = self.unused if self.random.random() < 0.7 else self.values
        fitting = []
        for matrix in pool:
            view = matrix
            if self.random.random() < 0.15:
                view = replace(matrix, rows=matrix.cols, cols=matrix.rows)
            exact = not self.is_float or matrix.bound**2 * 4 < LARGEST_EXACT
            if rows in (None, view.rows) and cols in (None, view.cols) and exact:
                fitting.append(view)
        if fitting:
            chosen = self.random.choice(fitting[-2:])
            self.unused = [matrix for matrix in self.unused if matrix.name != chosen.name]
            return chosen
        rows, cols = rows or self.side(), cols or self.side()
        if self.random.random() < 0.5:
            return self.transposed(self.parameter(cols, rows))
        return self.parameter(rows, cols)

    def parameter(self, rows, cols):
        matrix = self.fresh(rows, cols, LARGEST_INPUT)
        data = self.inputs[matrix.name[1:]] = self.draw(matrix.size)
        vector = self.vector(matrix.size)
        self.llvm.append(
            f"{matrix.name} = bitcast {vector} <{self.literals(data.stored)}> to {vector}"
        )
        return matrix

    def transposed(self, a):
        sizes = [f"i32 {a.rows}", f"i32 {a.cols}"]
        llvm = self.intrinsic(self.vector(a.size), "transpose", [a.size], [self.typed(a), *sizes])
        kiln = f"matrix.transpose({a.name}, rows={a.rows}, cols={a.cols})"
        return self.define(a.cols, a.rows, a.bound, kiln, llvm)

    def product(self, a, b):
        size = a.rows * b.cols
        arguments = [self.typed(a), self.typed(b), *(f"i32 {n}" for n in (a.rows, a.cols, b.cols))]
        llvm = self.intrinsic(self.vector(size), "multiply", [size, a.size, b.size], arguments)
        kiln = f"matrix.multiply({a.name}, {b.name}, rows={a.rows}, inner={a.cols}, cols={b.cols})"
        return self.define(a.rows, b.cols, a.bound * b.bound * a.cols, kiln, llvm)

    def transpose(self):
        self.publish(self.transposed(self.operand()))

    def multiply(self):
        a = self.operand()
        self.publish(self.product(a, self.operand(rows=a.cols)))

    def binary(self, op, a, kiln_right, llvm_right, bound):
        llvm = f"{'f' if self.is_float else ''}{op} {self.typed(a)}, {llvm_right}"
        self.publish(self.define(a.rows, a.cols, bound, f"{op}({a.name}, {kiln_right})", llvm))

    def elementwise(self):
        a, op = self.operand(), self.random.choice(["add", "sub", "mul"])
        b = self.operand(a.rows, a.cols)
        self.binary(op, a, b.name, b.name, max(a.bound * b.bound, a.bound + b.bound))

    def scale(self):
        a = self.operand()
        factor = -2.0 if self.is_float else -2
        self.binary("mul", a, factor, f"<{self.literals([factor] * a.size)}>", 2 * a.bound)

    def select(self):
        a = self.operand()
        b = self.operand(a.rows, a.cols)
        kiln = self.random.choice(
            [
                f"select(%c, {a.name}, {b.name})",
                f"if(%c) {{ yield {a.name} }} else {{ yield {b.name} }}",
            ]
        )
        llvm = f"select i1 {self.seed % 2}, {self.typed(a)}, {self.typed(b)}"
        self.publish(self.define(a.rows, a.cols, max(a.bound, b.bound), kiln, llvm))

    def loop(self):
        """Multiplies by a transposed matrix twice. LLVM gets the trips one after the other."""
        start = self.operand()
        factor = self.parameter(start.rows, start.rows)
        last = self.product(self.transposed(factor), self.product(self.transposed(factor), start))
        del self.kiln[-4:]
        side, cols, flat = start.rows, start.cols, f"{self.dtype}[{start.size}]"
        self.kiln += [
            f"{last.name} = for(0, 2, 1, {start.name}) (%i: i64, %m: {flat}) {{",
            f"  %t = matrix.transpose({factor.name}, rows={side}, cols={side})",
            f"  %next = matrix.multiply(%t, %m, rows={side}, inner={side}, cols={cols})",
            "  yield %next",
            "}",
        ]
        self.publish(last)

    def tile(self, rows, cols):
        """A place in the buffer: Kiln's operands and attributes, and LLVM's arguments."""
        offset, stride = self.random.randrange(16), rows + self.random.randrange(8)
        array = f"[{BUFFER} x {self.element}]"
        self.count += 1
        pointer = f"%at{self.count}"
        self.llvm.append(
            f"{pointer} = getelementptr {array}, {array}* %buffer, i64 0, i64 {offset}"
        )
        llvm = [f"{self.element}* {pointer}", f"i64 {stride}", "i1 0", f"i32 {rows}", f"i32 {cols}"]
        return f"{offset}, {stride}, rows={rows}, cols={cols}", llvm

    def load(self):
        rows, cols = self.side(), self.side()
        place, arguments = self.tile(rows, cols)
        llvm = self.intrinsic(
            self.vector(rows * cols), "column.major.load", [rows * cols], arguments
        )
        kiln = f"matrix.load({self.buffer}, {place})"
        self.publish(self.define(rows, cols, self.buffer_bound, kiln, llvm))

    def store(self):
        a = self.operand()
        place, arguments = self.tile(a.rows, a.cols)
        old, self.buffer = self.buffer, f"%buffer{self.count}"
        self.buffer_bound = max(self.buffer_bound, a.bound)
        self.kiln.append(f"{self.buffer} = matrix.store({old}, {a.name}, {place})")
        self.llvm.append(
            self.intrinsic("void", "column.major.store", [a.size], [self.typed(a), *arguments])
        )

    @property
    def result_sizes(self):
        return [BUFFER, *(matrix.size for matrix in self.unused)]

    def kiln_text(self):
        parameters = ", ".join(
            f"%{name}: {t.type.removesuffix('[]')}" for name, t in self.inputs.items()
        )
        results = ", ".join(f"{self.dtype}[{size}]" for size in self.result_sizes)
        returned = ", ".join([self.buffer, *(matrix.name for matrix in self.unused)])
        head = f"func @main(inout {parameters}) -> ({results}) {{"
        return "\n".join([head, *self.kiln, f"return {returned}", "}"])

    def llvm_text(self):
        """A function that writes the bytes of the results to the standard output."""
        array = f"[{BUFFER} x {self.element}]"
        lines = [f"define void @program{self.seed}() {{", f"%buffer = alloca {array}"]
        lines.append(
            f"store {array} [{self.literals(self.inputs['buffer'].stored)}], {array}* %buffer"
        )
        lines += self.llvm
        places = [(f"{array}*", "%buffer")]
        for matrix in self.unused:
            vector, place = self.vector(matrix.size), f"{matrix.name}.place"
            lines += [
                f"{place} = alloca {vector}",
                f"store {self.typed(matrix)}, {vector}* {place}",
            ]
            places.append((f"{vector}*", place))
        for (pointer, place), size in zip(places, self.result_sizes, strict=True):
            count = size * storage_type(self.dtype).itemsize
            lines.append(f"{place}.bytes = bitcast {pointer} {place} to i8*")
            lines.append(f"call i64 @write(i32 1, i8* {place}.bytes, i64 {count})")
        return "\n".join([*lines, "ret void", "}"])


def output_of(*command, given=None):
    done = subprocess.run(command, input=given, capture_output=True, timeout=300, check=False)
    if done.returncode != 0:
        raise AssertionError(f"{command} failed:\n{done.stderr.decode()}")
    return done.stdout


def run_in_llvm(programs):
    """Each program's results."""
    parts = sorted(set().union(*(program.declarations for program in programs)))
    parts += ["declare i64 @write(i32, i8*, i64)", *(program.llvm_text() for program in programs)]
    parts += [
        "define i32 @main() {",
        *(f"call void @program{p.seed}()" for p in programs),
        "ret i32 0 }",
    ]
    # The minimal lowering leaves out LLVM's own rewrites of transposes.
    lowered = output_of(
        "opt", "-passes=lower-matrix-intrinsics<minimal>", given="\n".join(parts).encode()
    )
    data = memoryview(output_of("lli", "-O0", given=lowered))
    for program in programs:
        results = []
        for size in program.result_sizes:
            results.append(np.frombuffer(data, storage_type(program.dtype), size))
            data = data[results[-1].nbytes :]
        yield results


class LlvmMatrixTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def interpret(self, path):
        files = ("--inputs", self.folder / "in", "--outputs", self.folder / "out")
        output_of(KILN_OPT, path, "--interpret", *files)
        results = read_tensors(self.folder / "out")
        return [results[str(i)].stored.tolist() for i in range(len(results))]

    def test_results_agree(self):
        programs = [
            Program(seed) for seed in range(int(os.environ.get("KILN_ORACLE_PROGRAMS", "100")))
        ]
        before, after = self.folder / "before.kir", self.folder / "after.kir"
        with_fewer_transposes = 0
        for program, results in zip(programs, run_in_llvm(programs), strict=True):
            text = program.kiln_text()
            before.write_text(text)
            write_tensors(self.folder / "in", program.inputs)
            output_of(KILN_OPT, before, "--passes=lower-matrix", "-o", after)
            lowered = after.read_text()
            wanted = [result.tolist() for result in results]
            self.assertEqual(self.interpret(before), wanted, text)
            self.assertEqual(self.interpret(after), wanted, f"{text}\n{lowered}")
            self.assertNotIn("matrix.", lowered)
            with_fewer_transposes += lowered.count("transpose(") < text.count("transpose(")
        self.assertGreater(with_fewer_transposes, len(programs) // 4)


if __name__ == "__main__":
    unittest.main()
