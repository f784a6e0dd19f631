"""Collects timings of many plans on a card, and fits the cost model's rates to them."""

import argparse
import itertools
import pathlib
import re
import sys

import einfuse as ef
import torch
from einfuse import _core

from bench.fit import collect, records
from bench.fit.calls import calls
from bench.fit.regression import Sample, fitted


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    parser.add_argument("--timings", type=pathlib.Path, default=records.TIMINGS, help="default: bench/fit/timings")
    parser.add_argument("--rates", type=pathlib.Path, default=records.RATES, help="default: the library's fitted.inc")
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("collect", help="time plans on a GPU, and add a file of timings").add_argument
    add("--calls", type=int, default=600, help="each takes about a third of a second (default: %(default)s)")
    add("--seed", type=int, default=0, help="another gives other calls (default: %(default)s)")
    add("--device", type=int, default=0)
    commands.add_parser("refit", help="fit the rates to the timings and rewrite their file; needs no GPU")
    commands.add_parser("report", help="say how well the rates choose among the timed plans; needs no GPU")
    return parser.parse_args()


def collect_timings(arguments: argparse.Namespace) -> None:
    card = _core.Card.of_device(arguments.device)
    name = re.sub(r"\W+", "-", card.name.lower().removeprefix("nvidia "))
    path = arguments.timings / f"{name}-{arguments.seed}.json.xz"
    if path.exists():
        raise records.RecordError(f"{path} exists. Remove it, or give another --seed")
    arguments.timings.mkdir(parents=True, exist_ok=True)
    chooser = collect.Chooser(card)
    entries = [(call, chooser.plans_of(call)) for call in itertools.islice(calls(arguments.seed), arguments.calls)]
    print(f"compiling the kernels of {sum(len(plans) for _, plans in entries)} plans", flush=True)
    collect.precompile(f"cuda:{arguments.device}", entries)
    timings = records.Timings(card, [])
    try:
        for call, plans in filter(lambda entry: entry[1], entries):
            timings.races.append(collect.race(call, plans, torch.device("cuda", arguments.device)))
            print(f"{min(timings.races[-1].microseconds.values()):9.1f} us  {call}", flush=True)
    finally:
        if timings.races:
            records.save(timings, path)
            print(f"wrote {path}")


def refit(arguments: argparse.Namespace) -> None:
    cards = records.read_rates(arguments.rates)
    for capability, files in records.load_all(arguments.timings).items():
        rates = cards.get(capability, cards[90])
        sample, held_out = Sample(files, held_out=False), Sample(files, held_out=True)
        print(f"sm_{capability}: {len(sample.options) + len(held_out.options)} plans, {len(rates)} rates")
        if stale := sample.stale + held_out.stale:
            print(f"  {stale} more are of plans that the planner no longer makes")
        if arguments.command == "refit":
            print(f"  held out, before the fit: {held_out.regret(rates)}")
            cards[capability] = rates = fitted(sample, rates)
        print(f"  fitted: {sample.regret(rates)}\n  held out: {held_out.regret(rates)}")
    if arguments.command == "refit":
        records.write_rates(cards, arguments.rates)
        print(f"wrote {arguments.rates}; build the library again to use it")


def main() -> int:
    arguments = parse_arguments()
    try:
        (collect_timings if arguments.command == "collect" else refit)(arguments)
    except (ef.Error, records.RecordError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
