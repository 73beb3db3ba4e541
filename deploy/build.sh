#!/usr/bin/env bash
# Sets the machine up and makes a Release build in build/.
#
# usage: deploy/build.sh [TARGET...]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

deploy/bootstrap.sh
# A folder keeps the generator that first configured it.
CMAKE_GENERATOR=Ninja cmake -B build -DCMAKE_BUILD_TYPE=Release --log-level=WARNING \
  ${KILN_WERROR:+"-DKILN_WERROR=$KILN_WERROR"}
cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}"
