#!/usr/bin/env bash
# Writes every step of thousands of plans, on every GPU model, to three files. It needs no GPU. Run it before and after
# a change that should not alter any plan, and compare the directories.
#
#   scripts/dump-plans.sh BUILD_DIRECTORY PYTHON OUTPUT_DIRECTORY
set -euo pipefail
build=$1 python=$2 output=$3
mkdir -p "$output"
export EINFUSE_TEST_PRINT=plans GTEST_BRIEF=1 GTEST_PRINT_TIME=0

EINFUSE_TEST_CALLS=${EINFUSE_TEST_CALLS:-2000} "$build/tests/unit/unit_plan" --gtest_filter='RandomCalls.*' >"$output/random.txt" &
"$build/tests/conformance/conformance" --gtest_filter='-*/Large.*:*/Running.*' >"$output/conformance.txt"
PYTHONPATH=$build/python "$python" -m bench.plans >"$output/benchmark.txt"
wait $!
grep -c ': workspace ' "$output"/*.txt
