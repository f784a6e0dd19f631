"""The files of timings, and the file of fitted rates."""

import dataclasses
import json
import lzma
import pathlib
import re
from collections.abc import Mapping

from einfuse import _core

from bench.fit.calls import Call

FORMAT = 1
TIMINGS = pathlib.Path(__file__).with_name("timings")
RATES = pathlib.Path(__file__).parents[2] / "src/cuda/plan/cost/fitted.inc"
_CARD_FIELDS = (
    "name",
    "capability",
    "multiprocessors",
    "shared_bytes_per_block",
    "l2_bytes",
    "memory_bytes_per_second",
    "clock_hertz",
    "resident_clusters",
)

Rates = dict[str, float]


class RecordError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Race:
    """Plans of one call that were timed side by side."""

    call: Call
    #: By the planner options that name each plan.
    microseconds: Mapping[str, float]


@dataclasses.dataclass(frozen=True)
class Timings:
    card: _core.Card
    races: list[Race]


def save(timings: Timings, path: pathlib.Path) -> None:
    card = {field: getattr(timings.card, field) for field in _CARD_FIELDS}
    text = json.dumps({"format": FORMAT, "card": card, "races": [dataclasses.asdict(race) for race in timings.races]})
    path.write_bytes(lzma.compress(text.encode()))


def load(path: pathlib.Path) -> Timings:
    try:
        stored = json.loads(lzma.decompress(path.read_bytes()))
        if stored["format"] != FORMAT:
            raise RecordError(f"{path} has format {stored['format']}, but this version reads format {FORMAT}")
        card = _core.Card()
        for field in _CARD_FIELDS:
            setattr(card, field, stored["card"][field])
        return Timings(card, [Race(Call(**race["call"]), race["microseconds"]) for race in stored["races"]])
    except (OSError, lzma.LZMAError, ValueError, KeyError, TypeError) as error:
        raise RecordError(f"cannot read {path} as timings: {error!r}") from error


def load_all(directory: pathlib.Path) -> dict[int, list[Timings]]:
    """By compute capability."""
    found: dict[int, list[Timings]] = {}
    for timings in map(load, sorted(directory.glob("*.json.xz"))):
        found.setdefault(timings.card.capability, []).append(timings)
    if not found:
        raise RecordError(f"{directory} holds no timings (*.json.xz)")
    return found


def read_rates(path: pathlib.Path) -> dict[int, Rates]:
    """By compute capability."""
    cards = re.findall(r"\.capability = (\d+), \.rates = \{(.*?)\}", path.read_text(), re.DOTALL)
    return {
        int(capability): {name: float(value) for name, value in re.findall(r"\.(\w+) = ([^,]+),", rates)}
        for capability, rates in cards
    }


def write_rates(cards: Mapping[int, Rates], path: pathlib.Path) -> None:
    lines = ["// `python -m bench.fit refit` writes this file from the timings in bench/fit/timings."]
    for capability, rates in sorted(cards.items()):
        lines.append(f"Card{{.capability = {capability}, .rates = {{")
        lines += [f"  .{name} = {value:.3g}," for name, value in rates.items()]
        lines.append("}},")
    path.write_text("\n".join(lines) + "\n")
