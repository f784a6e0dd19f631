#!/usr/bin/env bash
# Installs a finished build as the manual says, moves the installation, and uses it from an outside project.
#
#   tests/package/cmake_package.sh BUILD_DIRECTORY
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
ln -s "$(realpath "$1")" "$scratch/build"
cp -r "$root/tests/package/consumer" "$scratch"
cd "$scratch"

(
  HOME=$scratch
  cmake --install build --prefix ~/.local
) >/dev/null
mv .local moved

cmake -S consumer -B consumer/build -DCMAKE_PREFIX_PATH="$scratch/moved" --log-level=WARNING
cmake --build consumer/build
consumer/build/app
EINFUSE_CACHE_DIR=kernels moved/bin/einfuse prepare "mk,nk->mn" bf16:64x64 bf16:64x64 --gpu h100
echo "The CMake package and the command line work outside the checkout."
