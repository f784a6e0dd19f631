"""Checks and times einfuse beside its peers. Times are microseconds; a ratio above 1 means that einfuse is faster."""

import argparse
import contextlib
import os
import pathlib
import re
import sys
import time
from collections.abc import Generator, Sequence
from typing import Any

import torch

from bench import compiled, first_call, models, results, supervise, tables, warm
from bench.groups import GROUPS, cases_of
from bench.groups.models import COMPILED_GROUP, COMPILED_STEPS, GROUP, STEPS
from bench.measure import COMPILE_MODES, Settings
from bench.results import OURS, Row


def parse_arguments() -> argparse.Namespace:
    groups = [*GROUPS, GROUP, COMPILED_GROUP, first_call.GROUP]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"default: all of {', '.join(groups)}")
    add("--match", type=re.compile, default="", metavar="REGEX", help="only the cases whose 'GROUP NAME' matches")
    add("--every", type=int, default=1, metavar="N", help="only every Nth case of each group")
    add("--quick", action="store_true", help="fewer and shorter turns: about 0.15 s a case")
    add("--compile", nargs="*", choices=COMPILE_MODES, help="add torch.compile as a peer (default: both modes)")
    add("--sweep", nargs="+", default=[], metavar="OPTIONS", help="planner options to time beside its own choice")
    add("--explain", action="store_true", help="print each plan")
    add("--json", type=pathlib.Path, default="build/bench.json", help="where results go (default: %(default)s)")
    add("--device", type=torch.device, default="cuda", help="cuda[:N], or cpu")
    add("--tiny", action="store_true", help="shrink every case, to try the benchmark itself")
    add("--hang-seconds", type=float, default=30, help="how long a contender may take (default: %(default)s)")
    add("--max-seconds", type=float, default=float("inf"), help="start no case after this long")
    arguments = parser.parse_args()
    if unknown := [group for group in arguments.groups if group not in groups]:
        parser.error(f"no group '{unknown[0]}'; choose from {', '.join(groups)}")
    if arguments.every < 1:
        parser.error("--every must be at least 1")
    arguments.groups = arguments.groups or groups
    arguments.compile = list(COMPILE_MODES) if arguments.compile == [] else arguments.compile or []
    return arguments


def rows_of(arguments: argparse.Namespace) -> Generator[Row, None, None]:
    def sized(case: Any) -> Any:
        return case.shrunk() if arguments.tiny else case

    def chosen(group: str, cases: Sequence[Any]) -> list[Any]:
        wanted = cases[:: arguments.every] if group in arguments.groups else []
        return [sized(case) for case in wanted if arguments.match.search(f"{group} {case.name}")]

    cases = [case for group in arguments.groups if group in GROUPS for case in chosen(group, cases_of(group))]
    settings = Settings(arguments.device, arguments.quick, arguments.compile, arguments.sweep)
    if settings.compilers:
        # The parallelism is across cases; a pool of compile workers in each process would only compete with it.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        start = time.perf_counter()
        warm.compile_peers(cases, settings, supervise.COMPILE_LIMIT_SECONDS)
        print(f"torch.compile took {time.perf_counter() - start:.1f} s", flush=True)
    yield from supervise.measure_all(cases, settings, arguments.hang_seconds)
    yield from supervise.measure_all(chosen(GROUP, STEPS), settings, arguments.hang_seconds, models.work)
    yield from compiled.measure_all(chosen(COMPILED_GROUP, COMPILED_STEPS), settings)
    if first_call.GROUP in arguments.groups:
        yield from first_call.measure_first_call(sized(cases_of("gelu")[0]), arguments.device)


def main() -> int:
    arguments = parse_arguments()
    os.environ["EINFUSE_TUNING_FILE"] = os.devnull  # The benchmark reports the untuned choice.
    deadline = time.perf_counter() + arguments.max_seconds
    rows: list[Row] = []
    try:
        with contextlib.closing(rows_of(arguments)) as measured:
            for row in measured:
                rows.append(row)
                results.save(rows, arguments.json)
                print(tables.line(row), flush=True)
                if arguments.explain and OURS in row.plans:
                    print("    " + row.plans[OURS].strip().replace("\n", "\n    "), flush=True)
                if time.perf_counter() > deadline:
                    print("out of time: the remaining cases are left out")
                    break
    except supervise.ChildFailedError as failure:
        print(f"cannot measure on {arguments.device}: {failure}", file=sys.stderr)
        return 3
    if not rows:
        print("no case matches", file=sys.stderr)
        return 2
    print("", *(tables.summary(*group) for group in tables.by_group(rows).items()), sep="\n")
    return int(any(name in row.failures for row in rows for name in [OURS, *row.swept]))


if __name__ == "__main__":
    sys.exit(main())
