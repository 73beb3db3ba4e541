"""Packs the bundle, moves it, and runs its one command against the mock driver."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

from cases import Case, make_inputs
from tensors import Tensor, difference

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ["KILN_BIN_DIR"]).parent

CASE = """\
// run: n=8 %k=3
// run: n=0 %k=0
// refuse: n=6
// bench: n=4096
// compare: exact
func @unused(%x: f32[4]) -> f32[4] { %y = neg(%x) return %y }
func @scale(%x: bf16[n, 8], %y: i32[n / 4 + 1], %k: i32) -> (bf16[n, 8], i32[n / 4 + 1])
    assume(n % 4 == 0) {
  %a = mul(%x, 2.0)
  %b = add(%y, %k)
  return %a, %b
}
"""


class BundleTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve()
        archive = cls.scratch / "bundle.tar.xz"
        subprocess.run([HERE / "pack.sh", archive, BUILD], check=True)
        subprocess.run(["tar", "-C", cls.scratch, "-xf", archive], check=True)
        cls.bundle = (cls.scratch / "kiln-gpu-check").rename(cls.scratch / "moved here")
        cls.case = cls.scratch / "scale.kir"
        cls.case.write_text(CASE)
        cls.tools = cls.scratch / "tools"
        cls.tools.mkdir()
        (cls.tools / "python3").symlink_to(sys.executable)
        shutil.copy(HERE / "mock/compute-sanitizer", cls.tools)

    def check(self, *arguments, status=0, fault=""):
        """Nothing but Python and the mocks is on the paths."""
        environment = {
            "PATH": str(self.tools),
            "CUDA_PATH": str(self.scratch),
            "LD_LIBRARY_PATH": str(BUILD / "tests/gpu/mock"),
            "KILN_MOCK_FAULT": fault,
        }
        done = subprocess.run(
            [self.bundle / "gpu-check", *arguments],
            cwd=self.scratch,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stdout)
        return done.stdout

    def test_only_glibc_comes_from_the_machine(self):
        listed = subprocess.check_output(["ldd", *self.bundle.glob("bin/*")], text=True)
        paths = [Path(path) for path in re.findall(r"=> (.*) \(0x", listed)]
        outside = {path.name for path in paths if self.bundle not in path.resolve().parents}
        self.assertIn("libkiln_runtime.so", {path.name for path in paths})
        self.assertLessEqual(outside, {"libc.so.6", "libm.so.6", "libresolv.so.2"})

    def test_every_case_passes(self):
        output = self.check("--small", "--no-sanitizer", "--jobs", "2")
        count = len(list((HERE.parent / "file/run").rglob("*.kir")))
        self.assertIn(f"{count} passed, 0 failed", output)

    def test_every_bench_line_names_its_symbols(self):
        for path in self.bundle.glob("cases/**/*.kir"):
            case = Case(path)
            needed = set(re.findall(r"(?<![%\w])(\w+)=", case.directive("run")[0]))
            for line in case.directive("bench"):
                self.assertLessEqual(needed, set(re.findall(r"(\w+)=", line)), path.name)

    def test_the_mock_gives_no_figures(self):
        output = self.check(self.case)
        self.assertRegex(output, r"scale n=4096 +kiln_\w+ +0\.1  not measured")
        self.assertIn("nothing ran on a GPU", output)
        self.assertNotIn("did NOT run", output)

    def test_wrong_results_fail(self):
        output = self.check(self.case, status=1, fault="wrong-results")
        self.assertIn("the GPU and the interpreter disagree", output)

    def test_a_sanitizer_finding_fails(self):
        output = self.check(self.case, status=1, fault="racecheck")
        self.assertIn("--tool racecheck exited with 99", output)

    def test_a_missing_sanitizer_is_announced(self):
        (self.tools / "compute-sanitizer").unlink()
        self.addCleanup(shutil.copy, HERE / "mock/compute-sanitizer", self.tools)
        self.assertIn("compute-sanitizer did NOT run: it was not found", self.check(self.case))

    def test_no_gpu_is_an_error(self):
        self.assertIn("cannot find a GPU", self.check(status=3, fault="no-gpu"))


class TensorsTest(unittest.TestCase):
    def differs(self, dtype, got, wanted, exact=False):
        tensors = [{"0": Tensor.of(dtype, values)} for values in (got, wanted)]
        return difference(*tensors, exact) is not None

    def test_comparison(self):
        self.assertFalse(self.differs("f32", [1.00001, np.nan, np.inf], [1, np.nan, np.inf]))
        self.assertTrue(self.differs("f32", [1.001], [1]))
        self.assertTrue(self.differs("f32", [np.nan], [1]))
        self.assertTrue(self.differs("f64", [2e300], [1e300]))
        self.assertTrue(self.differs("bf16", [-0.0], [0.0], exact=True))
        self.assertTrue(self.differs("i64", [2**62 + 1], [2**62]))
        self.assertTrue(self.differs("u8", [[1]], [1]))

    def test_inputs(self):
        parameters = [
            {"name": "x", "dtype": "i64", "shape": ["(n + 1) / 2"]},
            {"name": "n", "dtype": "i64", "shape": []},
        ]
        inputs = make_inputs(parameters, "n=6 %x=-1,9223372036854775807", seed=0)
        self.assertEqual(inputs["x"].values.tolist(), [-1, 2**63 - 1, -1])
        self.assertEqual(inputs["n"].stored, 6)


if __name__ == "__main__":
    unittest.main()
