#!/usr/bin/env bash
# Runs a GoogleTest program as several processes side by side, and prints a short summary of what failed.
#
#   scripts/gpu-shards.sh [-n SHARDS] [-t SECONDS] [-l LOG_DIRECTORY] PROGRAM [ARGUMENT...]
#
# Each shard first runs its tests in one process. A kernel fault spoils that process's CUDA context, so a shard stops
# at its first failure and goes on with its remaining tests in a new process.
set -uo pipefail

shards=$(env -u OMP_NUM_THREADS nproc) seconds=300 logs=
while getopts n:t:l: flag; do
  case $flag in
    n) shards=$OPTARG ;;
    t) seconds=$OPTARG ;;
    l) logs=$OPTARG ;;
    *) exit 2 ;;
  esac
done
shift $((OPTIND - 1))
if (($# == 0)); then
  echo "usage: $0 [-n SHARDS] [-t SECONDS] [-l LOG_DIRECTORY] PROGRAM [ARGUMENT...]" >&2
  exit 2
fi
logs=${logs:-$(mktemp -d)}
mkdir -p "$logs" || exit 2
detailed_failures=${DETAILED_FAILURES:-6}
# A test that takes longer than this is taken to hang.
test_seconds=${TEST_SECONDS:-60}

mapfile -t tests < <("$@" --gtest_list_tests | awk '/^[^ ].*\.( |$)/ { suite = $1 } /^  / { print suite $1 }')
if ((${#tests[@]} == 0)); then
  echo "$1 lists no tests" >&2
  exit 2
fi

echo "Running ${#tests[@]} tests in $shards processes; logs in $logs"

# Ends the process once its log has not changed for test_seconds.
watch_for_hang() {
  local process=$1 log=$2
  while sleep 1 && kill -0 "$process" 2>/dev/null; do
    if (($(date +%s) - $(stat -c %Y "$log") > test_seconds)); then kill "$process"; fi
  done
}

run_shard() {
  local log=$logs/shard-$1.log left=() i process status started
  for ((i = $1; i < ${#tests[@]}; i += shards)); do left+=("${tests[i]}"); done
  shift
  : >"$log"
  while ((${#left[@]} > 0 && SECONDS < seconds)); do
    timeout -k 5 $((seconds - SECONDS)) "$@" --gtest_fail_fast --gtest_filter="$(IFS=: && echo "${left[*]}")" >"$log.part" 2>&1 &
    process=$!
    watch_for_hang $process "$log.part" >/dev/null 2>&1 &
    wait $process 2>/dev/null
    status=$?
    # Keeps the output up to the first failure, and gives a test that never ended a verdict.
    awk -v status=$status '
      /^\[ RUN /  { running = $4 }
      running     { print }
      /^\[ +(OK|FAILED|SKIPPED) +\]/ { running = ""; if ($2 == "FAILED") exit }
      END { if (running) print "exit status " status " (124, 137 and 143 mean out of time)\n[  FAILED  ] " running }
    ' "$log.part" >"$log.kept"
    started=$(awk '/^\[ RUN /{ print $4 }' "$log.kept")
    if [[ -z $started ]] || { ((status != 0)) && ! grep -q '^\[  FAILED' "$log.kept"; }; then
      { echo "[ RUN      ] (outside the tests)" && tail -n 20 "$log.part" && echo "[  FAILED  ] (exit-status-$status)"; } >>"$log.kept"
    fi
    cat "$log.kept" >>"$log"
    [[ -n $started ]] || break
    mapfile -t left < <(printf '%s\n' "${left[@]}" | grep -vxF "$started")
  done
  rm -f "$log.part" "$log.kept"
  for i in "${left[@]}"; do echo "[ NOT RUN  ] $i"; done >>"$log"
}

files=()
for ((shard = 0; shard < shards; ++shard)); do
  run_shard $shard "$@" &
  files+=("$logs/shard-$shard.log")
done
wait

awk -v detailed="$detailed_failures" -v seconds=$SECONDS -v logs="$logs" '
  /^\[ RUN /      { text = ""; lines = 0; next }
  /^\[ +OK \]/    { ++passed; time = substr($5, 2) + 0; if (time > longest) { longest = time; slowest = $4 }; next }
  /^\[  SKIPPED/  { ++skipped; next }
  /^\[ NOT RUN/   { ++unrun; next }
  /^\[  FAILED/   { names = names " " $4; if (++failed <= detailed) printf "--- %s\n%s", $4, text; next }
  ++lines <= 20   { text = text substr($0, 1, 200) "\n" }
  END {
    if (failed) print "Failed:" names
    printf "%d passed, %d failed, %d skipped, %d not run, in %d s", passed, failed, skipped, unrun, seconds
    printf "; slowest %s (%.1f s); logs in %s\n", slowest, longest / 1000, logs
    exit failed + unrun > 0
  }' "${files[@]}"
