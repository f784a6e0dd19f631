"""The cost model against the committed timings, and the commands that fit it."""

import dataclasses
import itertools
import lzma
import pathlib
import shutil
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.torch
pytest.importorskip("torch")
pytest.importorskip("scipy")

from bench.fit import collect, records  # noqa: E402
from bench.fit.calls import calls, job_of, unset  # noqa: E402
from bench.fit.regression import Sample, fitted  # noqa: E402


@pytest.fixture(scope="module")
def hopper():
    return records.load_all(records.TIMINGS)[90]


@pytest.fixture(scope="module")
def rates():
    return records.read_rates(records.RATES)[90]


def fit_command(*arguments):
    command = [sys.executable, "-m", "bench.fit", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_the_rates_choose_well_on_shapes_that_they_were_not_fitted_to(hopper, rates):
    sample = Sample(hopper, held_out=True)
    regret = sample.regret(rates)
    assert sample.stale < 0.02 * len(sample.options), "the kernels have changed: collect new timings"
    assert len(regret.speeds) > 250
    assert regret.mean >= 0.95, regret
    assert regret.share_under(0.9) <= 0.13, regret


def test_the_library_has_the_rates_of_the_file(hopper, rates):
    timings = dataclasses.replace(hopper[0], races=hopper[0].races[:1])
    call = timings.races[0].call
    sample = Sample([timings], call.held_out)
    built = dict(timings.card.candidates(job_of(call.bound(unset)), call.options, False, 3))
    estimates = zip(sample.options, sample.estimates(rates.values()), strict=True)
    shared = {options: seconds for options, seconds in estimates if options in built}
    assert shared and shared == pytest.approx({options: built[options] for options in shared}, rel=0.02)


def test_the_fit_recovers_from_wrong_rates(hopper, rates):
    sample = Sample([dataclasses.replace(hopper[0], races=hopper[0].races[:60])], held_out=False)
    wrong = {**rates, "start_clocks": 4 * rates["start_clocks"], "memory_share": rates["memory_share"] / 2}
    assert sample.regret(wrong).error > 1.5 * sample.regret(rates).error
    assert sample.regret(fitted(sample, wrong)).error < 1.1 * sample.regret(rates).error


def test_another_card_gets_rates_of_its_own(tmp_path, rates):
    from einfuse import _core

    # Its timings are made up: each plan takes twice its estimate.
    card = _core.Card.of_model("a100")
    chooser, races = collect.Chooser(card), []
    for call in itertools.islice((call for call in calls(5) if not call.epilogue), 16):
        estimates = dict(card.candidates(job_of(call.bound(unset)), call.options, True, collect.SLACK))
        plans = [options for options in chooser.plans_of(call) if options in estimates]
        races.append(records.Race(call, {options: 2e6 * estimates[options] for options in plans}))
    records.save(records.Timings(card, races), tmp_path / "a100-5.json.xz")
    file = pathlib.Path(shutil.copy(records.RATES, tmp_path))

    done = fit_command("--timings", tmp_path, "--rates", file, "refit")
    assert done.returncode == 0 and "held out:" in done.stdout, done.stderr
    cards = records.read_rates(file)
    assert cards[90] == rates
    sample = Sample(records.load_all(tmp_path)[80], held_out=False)
    assert sample.regret(cards[80]).error < 0.1 < sample.regret(rates).error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "holds no timings"),
        (b"not compressed", "cannot read"),
        (lzma.compress(b'{"format": 1}'), "cannot read"),
        (lzma.compress(b'{"format": 2}'), "has format 2"),
    ],
    ids=["none", "plain", "incomplete", "later"],
)
def test_bad_timings_are_named_and_leave_the_rates_alone(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "card-0.json.xz").write_bytes(content)
    file = pathlib.Path(shutil.copy(records.RATES, tmp_path))
    done = fit_command("--timings", tmp_path, "--rates", file, "refit")
    assert done.returncode == 1 and cause in done.stderr and str(tmp_path) in done.stderr
    assert file.read_bytes() == records.RATES.read_bytes()
