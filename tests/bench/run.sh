#!/usr/bin/env bash
# Builds Kiln, installs Triton into an environment of its own, and runs the benchmarks.
# Arguments go to cold_compile.py. docs/benchmarks.md gives the method.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

deploy/build.sh kilnd kiln-bench-cold kiln-bench-hit kiln-bench-verify >&2

venv=${KILN_DEPS_DIR:-.deps}/bench-venv
if ! cmp -s tests/bench/requirements.txt "$venv/requirements.txt"; then
  /usr/bin/python3 -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary=:all: \
    -r tests/bench/requirements.txt >&2
  cp tests/bench/requirements.txt "$venv/"
fi

"$venv/bin/python" tests/bench/cold_compile.py "$@"
echo
build/bin/kiln-bench-hit tests/bench/kernels/*.kir
echo
build/bin/kiln-bench-verify
