#!/usr/bin/env bash
# Installs a finished build, moves the installation, and builds and runs an outside project against it.
#
#   tests/package/cmake_package.sh BUILD_DIRECTORY
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --prefix "$scratch/installed" >/dev/null
mv "$scratch/installed" "$scratch/moved"
cp -r "$(dirname "$0")/consumer" "$scratch"
cd "$scratch"
cmake -S consumer -B build -DCMAKE_PREFIX_PATH="$scratch/moved" --log-level=WARNING
cmake --build build
build/consumer
moved/bin/einfuse info >/dev/null
echo "The CMake package and the command line work outside the checkout."
