#!/usr/bin/env bash
# Builds the fuzzers with Clang and runs each for a while. Their corpora and findings stay in the build directory.
#
#   scripts/fuzz.sh BUILD_DIRECTORY JOBS SECONDS
set -euo pipefail
root=$PWD build=$1/fuzz jobs=$2 seconds=$3

cmake -S tests/fuzz -B "$build" --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++
cmake --build "$build" --parallel "$jobs"
cd "$build"
mkdir -p corpus/{spec,epilogue,npy,tuning}
cp "$root"/tests/cli/data/*.npy corpus/npy
for reader in spec epilogue npy tuning; do
  words=()
  [[ $reader == epilogue ]] && words=(-dict="$root/tests/fuzz/words.dict")
  if ! "./fuzz_$reader" "corpus/$reader" "${words[@]}" -max_total_time="$seconds" -timeout=20 2>"$reader.log"; then
    tail -n 40 "$reader.log"
    exit 1
  fi
  echo "$reader: $(tail -n 1 "$reader.log")"
done
