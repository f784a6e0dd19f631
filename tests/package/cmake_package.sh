#!/usr/bin/env bash
# Installs a finished build, moves the installation, and builds and runs an outside project against it. The
# snippets of docs/deployment.md and docs/cpp.md run there too, as they are written.
#
#   tests/package/cmake_package.sh BUILD_DIRECTORY
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --prefix "$scratch/installed" >/dev/null
mv "$scratch/installed" "$scratch/moved"
cp -r "$root/tests/package/consumer" "$scratch"
cd "$scratch"

snippet() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`/!p}" "$root/docs/deployment.md"; }
snippet cpp >consumer/deployment_snippet.inc

awk '/^```/ { inside = $0 == "```cpp"; count += inside; next } inside { print >"consumer/manual_" count ".cpp" }' \
  "$root/docs/cpp.md"

cmake -S consumer -B build -DCMAKE_PREFIX_PATH="$scratch/moved" --log-level=WARNING
cmake --build build
build/consumer
for program in build/manual_*; do "$program"; done

PATH=$scratch/moved/bin:$PATH bash -ec "$(snippet sh)" >listing
grep -q sm_90a listing
EINFUSE_CACHE_DIR=$scratch/kernels build/deployment >progress
grep -q '^1/' progress
echo "The CMake package and the command line work outside the checkout."
