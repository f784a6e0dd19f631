#!/usr/bin/env bash
# Builds the fuzzers with Clang and runs each for a while. Their corpora and findings stay in the build directory.
#
#   scripts/fuzz.sh BUILD_DIRECTORY JOBS SECONDS [READER...]
set -euo pipefail
root=$PWD build=$1/fuzz jobs=$2 seconds=$3
readers=("${@:4}")
((${#readers[@]} > 0)) || readers=(spec epilogue npy tuning)

cmake -S tests/fuzz -B "$build" -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++
cmake --build "$build" --parallel "$jobs"
cd "$build"
mkdir -p corpus/{spec,epilogue,npy,tuning}
cp "$root"/tests/cli/data/*.npy corpus/npy
# Four bytes before the text choose the types and extents.
for reader in spec epilogue; do
  number=1000
  while IFS= read -r text; do
    for _ in 1 2 3 4; do
      number=$((number + 1))
      printf '%s%s' "$number" "$text" >"corpus/$reader/seed-$number"
    done
  done <"$root/tests/fuzz/seeds/$reader.txt"
done

export EINFUSE_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 UBSAN_OPTIONS=print_stacktrace=1
# Recording where each block was allocated costs most of the time. A rerun of a finding by hand shows it.
export ASAN_OPTIONS=malloc_context_size=0:quarantine_size_mb=16
for reader in "${readers[@]}"; do
  if ! "./fuzz_$reader" "corpus/$reader" -dict="$root/tests/fuzz/seeds/$reader.dict" -max_len=256 -len_control=10 \
    -max_total_time="$seconds" -timeout=60 -print_funcs=0 -artifact_prefix="$PWD/$reader-" 2>"$reader.log"; then
    grep -v '^#[0-9]' "$reader.log" | tail -n 60
    exit 1
  fi
  echo "$reader: $(grep DONE "$reader.log")"
done
