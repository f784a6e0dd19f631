"""Merges runs into the stored results, and rewrites the tables and the chart of docs/performance.md. Needs no GPU."""

import argparse
import dataclasses
import pathlib
import re
from collections.abc import Iterable
from typing import TypeVar

from bench import chart, results, tables
from bench.results import Row

ROOT = pathlib.Path(__file__).resolve().parent.parent
TABLE = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
Figure = TypeVar("Figure", int, float)


def merged(rows: Iterable[Row]) -> list[Row]:
    """The last measurement of each case, without its sweep and its plans."""

    def unswept(row: Row, figures: dict[str, Figure]) -> dict[str, Figure]:
        return {name: figure for name, figure in figures.items() if name not in row.swept}

    latest = {}
    for row in rows:
        latest[row.group, row.name] = dataclasses.replace(
            row,
            microseconds=unswept(row, row.microseconds),
            extra_bytes=unswept(row, row.extra_bytes),
            rms_errors=unswept(row, row.rms_errors),
            swept=[],
            plans={},
            refusals={},
        )
    return list(latest.values())


def rewritten(page: str, groups: dict[str, list[Row]]) -> str:
    """The page with a fresh table between each `<!-- table GROUP -->` and its `<!-- end -->`."""

    def fill(match: re.Match[str]) -> str:
        if match[2] == "summary":
            table = tables.summary_table(groups)
        else:
            table = tables.group_table(groups[match[2]]) if match[2] in groups else "Not measured."
        return f"{match[1]}\n{table}\n\n{match[3]}"

    return TABLE.sub(fill, page)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument("runs", nargs="*", type=pathlib.Path, help="results of `python -m bench`; later ones win")
    parser.add_argument("--store", type=pathlib.Path, default=ROOT / "bench/results.json")
    parser.add_argument("--page", type=pathlib.Path, default=ROOT / "docs/performance.md")
    arguments = parser.parse_args()

    paths = ([arguments.store] if arguments.store.exists() else []) + arguments.runs
    try:
        rows = merged(row for path in paths for row in results.load(path))
        page = arguments.page.read_text()
    except (OSError, ValueError) as error:
        parser.error(str(error))
    groups = tables.by_group(rows)
    placed = [match[2] for match in TABLE.finditer(page)]
    if missing := [group for group in groups if group not in placed]:
        parser.error(f"{arguments.page} has no `<!-- table {missing[0]} -->`")
    groups = {group: groups[group] for group in placed if group in groups}

    results.save(rows, arguments.store)
    arguments.page.write_text(rewritten(page, groups))
    chart.draw(groups, arguments.page.with_suffix(".svg"))


if __name__ == "__main__":
    main()
