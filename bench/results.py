"""Measured rows, and the JSON file that holds them."""

import dataclasses
import json
import pathlib
from collections.abc import Iterable

FORMAT = 1
OURS = "einfuse"
#: The fastest of our own choice and its sweep.
TUNED = "tuned"
LIMIT = "limit"


@dataclasses.dataclass
class Row:
    """Dictionaries are keyed by contender. A sweep's contenders are named by their options."""

    group: str
    name: str
    machine: str = ""
    quick: bool = False
    peers: list[str] = dataclasses.field(default_factory=list)
    references: list[str] = dataclasses.field(default_factory=list)
    swept: list[str] = dataclasses.field(default_factory=list)
    microseconds: dict[str, float] = dataclasses.field(default_factory=dict)
    #: The peak of a call's allocations, less its results.
    extra_bytes: dict[str, int] = dataclasses.field(default_factory=dict)
    #: Of a compiled model's first step, with empty caches.
    first_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    rms_errors: dict[str, float] = dataclasses.field(default_factory=dict)
    plans: dict[str, str] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)
    #: Options that the planner does not take for this case, with its reason.
    refusals: dict[str, str] = dataclasses.field(default_factory=dict)

    def speed_against(self, names: Iterable[str]) -> float | None:
        """The time of the fastest of these over ours."""
        times = [self.microseconds[name] for name in names if name in self.microseconds]
        return min(times) / self.microseconds[OURS] if times and OURS in self.microseconds else None


def save(rows: Iterable[Row], path: pathlib.Path) -> None:
    """One row a line, written atomically, so that a run that is cut short leaves a whole file."""
    lines = [json.dumps({key: value for key, value in dataclasses.asdict(row).items() if value}) for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".part")
    draft.write_text(f'{{"format": {FORMAT}, "rows": [\n' + ",\n".join(lines) + "\n]}\n")
    draft.replace(path)


def load(path: pathlib.Path) -> list[Row]:
    content = json.loads(path.read_text())
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} does not hold benchmark results of format {FORMAT}")
    return [Row(**row) for row in content["rows"]]
