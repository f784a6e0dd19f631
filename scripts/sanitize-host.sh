#!/usr/bin/env bash
# Builds the host tests with sanitizers and runs them: all under ASan and UBSan, the threaded ones under TSan.
#
#   scripts/sanitize-host.sh BUILD_DIRECTORY JOBS
set -euo pipefail
build=$1 jobs=$2

build_with() {
  cmake -S . -B "$build/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Dev \
    -DCMAKE_CXX_FLAGS="-g1 -fsanitize=$2 -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS" \
    -DEINFUSE_BUILD_EMULATOR=OFF -DEINFUSE_BUILD_EXAMPLES=OFF -DEINFUSE_BUILD_CLI=ON -DEINFUSE_BUILD_PYTHON=OFF
  cmake --build "$build/$1" --parallel "$jobs" --target "${@:3}"
}

# Planning one random call takes seconds under ASan.
export EINFUSE_TEST_CALLS=${EINFUSE_TEST_CALLS:-24}
export UBSAN_OPTIONS=print_stacktrace=1

build_with asan address,undefined unit_{core,epilogue,problem,api,cpu,cuda,plan} conformance cli_test
ctest --test-dir "$build/asan" --output-on-failure --no-tests=error --parallel "$jobs" --label-regex 'unit|cpu|cli'

build_with tsan thread unit_{api,cpu,cuda} conformance
for layer in api cpu cuda; do
  "$build/tsan/tests/unit/unit_$layer" --gtest_brief=1 --gtest_filter='*Thread*:*Concurrent*:OnceMap.*:Parallel.*:Recorded.*'
done
"$build/tsan/tests/conformance/conformance" --gtest_brief=1 --gtest_filter='cpu/Running.*'
