"""Plants each fault of faults.py in a copy of device/, and fails unless the emulated conformance suite catches it."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import MUTANTS, Mutant

DEVICE = Path(__file__).resolve().parents[2] / "device"
TIMEOUT_SECONDS = 600


def patched(mutant: Mutant) -> str:
    text = (DEVICE / mutant.file).read_text()
    if (count := text.count(mutant.original)) != 1:
        sys.exit(
            f'"{mutant.name}" no longer applies: device/{mutant.file} has {mutant.original!r} {count} times, '
            "not once. Update tests/mutants/faults.py."
        )
    return text.replace(mutant.original, mutant.faulty)


def run_tests(program: Path, tests: str, sources: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [program, f"--gtest_filter=emulator/{tests}", "--gtest_brief=1"],
        env=os.environ | {"EINFUSE_DEVICE_SOURCES": str(sources)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )


def require_passing(program: Path, tests: str) -> None:
    result = run_tests(program, tests, DEVICE)
    if result.returncode != 0 or "[  PASSED  ] 0 tests" in result.stdout:
        sys.exit(f"{result.stdout}\n{tests} must exist and pass before a fault is planted.")


def is_caught(program: Path, mutant: Mutant) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        sources = shutil.copytree(DEVICE, Path(scratch) / "device")
        (sources / mutant.file).write_text(patched(mutant))
        result = run_tests(program, mutant.tests, sources)
    # A mutant that does not compile, or that crashes the emulator, proves nothing.
    failed = result.returncode == 1 and "the host compiler refuses" not in result.stdout
    symptom = re.search(f".*({mutant.symptom}).*", result.stdout) if failed else None
    if symptom is None:
        print(f"MISSED  {mutant.name}: expected /{mutant.symptom}/ in\n{result.stdout}", flush=True)
        return False
    print(f"caught  {mutant.name}\n        {symptom.group().splitlines()[0].strip()}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build directory with the emulator")
    parser.add_argument("--only", default="", help="only the faults whose names hold this text")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    program = arguments.build.resolve() / "tests/emulator/emulated_conformance"
    if not program.is_file():
        parser.error(f"{program} is missing. Install Boost.Context and run `make mutants`.")
    mutants = [mutant for mutant in MUTANTS if arguments.only in mutant.name]
    if not mutants or arguments.jobs < 1:
        parser.error("--only must match a fault's name, and --jobs must be at least 1.")

    for mutant in mutants:
        patched(mutant)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(lambda tests: require_passing(program, tests), {mutant.tests for mutant in mutants}))
        caught = sum(pool.map(lambda mutant: is_caught(program, mutant), mutants))
    print(f"{caught} of {len(mutants)} faults caught")
    return 0 if caught == len(mutants) else 1


if __name__ == "__main__":
    sys.exit(main())
