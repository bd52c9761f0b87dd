"""Samples make the same cycles in a table and one at a time, however they are delivered."""

import subprocess
import sys
from math import nan

import numpy as np
import pytest

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.open_cycle import SPANS, OpenCycle, Sample
from rulwatch_models.cycles.samples import TICKS, Rule, Sampling, Series, cycle_number, make_cycles
from rulwatch_models.errors import DataError

RULES = list(Rule)  # four channels, one for each
HOURLY, METER = Sampling.parse("time", "1h"), Sampling.parse("hours", 10)
HOUR = 3_600 * TICKS


def as_table(samples, sampling):
    """One engine's readings by cycle number."""
    rows = np.arange(len(samples))
    readings = np.array([sample.readings for sample in samples])
    cycles = make_cycles(
        sampling,
        RULES,
        np.zeros_like(rows),
        np.array([sample.position for sample in samples]),
        np.array([sample.time or 0 for sample in samples]),
        [Series(rows, column) for column in readings.T],
    )
    return dict(zip(cycles.numbers.tolist(), cycles.readings.tolist(), strict=True))


def one_at_a_time(samples, sampling, restart_every=7):
    cycles = {}
    for index, sample in enumerate(samples):
        step = sampling.step_of(sample.position)
        cycle = cycles.setdefault(step, OpenCycle.empty(len(RULES)))
        cycle.add(sample, sampling, RULES)
        if index % restart_every == 0:
            cycles[step] = OpenCycle.from_json(cycle.to_json())
    first = sampling.first_step(min(cycles))
    return {cycle_number(step, first): cycle.readings() for step, cycle in cycles.items()}


def assert_same(cycles, expected):
    assert cycles.keys() == expected.keys()
    np.testing.assert_allclose([cycles[n] for n in expected], [*expected.values()], rtol=1e-12)


def everywhere(value):
    return [value] * len(RULES)


def partial(rng):
    return np.where(rng.random(len(RULES)) < 0.3, nan, rng.integers(95, 105, len(RULES))).tolist()


def with_repeats(samples, rng):
    """Each repeat comes at some time after its original."""
    delivered = []
    for sample in samples:
        delivered.append(sample)
        while rng.random() < 0.3:
            delivered.append(delivered[rng.integers(len(delivered))])
    return delivered


both_ways = pytest.mark.parametrize("fold", [as_table, one_at_a_time])


@both_ways
def test_each_rule_and_a_silent_step_that_uses_up_its_number(fold):
    minutes = {310: 4.0, 320: 1.0, 330: 9.0, 359: 2.0, 360: 7.0, 500: 5.0}
    samples = [Sample(minute * 60 * TICKS, everywhere(value)) for minute, value in minutes.items()]
    assert fold(samples[::-1], HOURLY) == {1: [4, 1, 9, 2], 2: [7] * 4, 4: [5] * 4}


@both_ways
def test_a_sample_may_hold_only_some_channels(fold):
    samples = [
        Sample(0, [1, nan, nan, nan]),
        Sample(0, [nan, 2, nan, nan]),
        Sample(9, [3, nan, 4, nan]),
    ]
    assert_same(fold(samples, HOURLY), {1: [2, 2, 4, nan]})


@both_ways
def test_a_meter_that_stands_still_adds_neither_cycles_nor_cold_readings(fold):
    running = [Sample(hours * TICKS, everywhere(80.0 + hours), time=hours) for hours in (1, 2, 3)]
    idle = [Sample(2 * TICKS, everywhere(20 - n / 100), time=100 + n) for n in range(500)]
    assert fold([*running[:2], *idle, running[2]], METER) == {1: [82, 81, 83, 83]}


@both_ways
@pytest.mark.parametrize("timed", [False, True])
def test_every_sample_of_a_flight_counts(fold, timed):
    samples = [Sample(17 * TICKS, everywhere(float(n)), n if timed else None) for n in range(201)]
    assert fold(samples, Sampling.parse("flight", 1)) == {17: [100, 0, 200, 200]}


@both_ways
def test_a_constant_reading_stays_exact(fold):
    samples = [Sample(n, everywhere(0.1)) for n in range(7)]
    assert fold(samples, HOURLY) == {1: [0.1] * 4}


@pytest.mark.parametrize("seed", range(30))
def test_few_samples_may_come_in_any_order_and_any_number_of_times(seed):
    rng = np.random.default_rng(seed)
    sampling = (HOURLY, METER)[seed % 2]
    grain = sampling.step // SPANS
    positions = rng.choice(4 * SPANS, rng.integers(1, 4 * SPANS), replace=False) * grain
    whole = [Sample(position, partial(rng)) for position in positions.tolist()]
    # Each channel has a message of its own, as with a topic for each sensor.
    split = [
        Sample(sample.position, np.where(mask, sample.readings, nan).tolist())
        for sample in whole
        for mask in np.eye(len(RULES), dtype=bool)
    ]
    delivered = with_repeats([split[i] for i in rng.permutation(len(split))], rng)
    expected = as_table(whole, sampling)
    assert_same(one_at_a_time(delivered, sampling), expected)
    assert_same(as_table(delivered, sampling), expected)


@pytest.mark.parametrize("seed", range(20))
def test_samples_that_share_a_position_give_the_same_both_ways(seed):
    rng = np.random.default_rng(seed)
    sampling = (HOURLY, METER, Sampling.parse("flight", 1))[seed % 3]
    positions = (
        np.sort(rng.integers(0, 8, 40)) * min(sampling.step // 2, HOUR) * (1 + (seed % 3 == 2))
    )
    samples = [Sample(position, partial(rng)) for position in positions.tolist()]
    delivered = with_repeats(samples, rng)
    assert_same(one_at_a_time(delivered, sampling), as_table(samples, sampling))
    assert_same(as_table(delivered, sampling), as_table(samples, sampling))


@pytest.mark.parametrize("seed", range(6))
def test_many_samples_may_come_forwards_or_backwards_with_holes_filled_later(seed):
    rng = np.random.default_rng(seed)
    samples = [Sample(n * TICKS, [*rng.normal(100, 1, 4)]) for n in range(2_000)]
    late = np.zeros(len(samples), bool)
    for start in rng.integers(len(samples), size=20):
        late[start : start + rng.choice([1, 5, 150])] = True
    order = np.concatenate([np.flatnonzero(~late)[:: (-1) ** seed], np.flatnonzero(late)])
    delivered = with_repeats([samples[i] for i in order], rng)
    assert_same(one_at_a_time(delivered, HOURLY, 97), as_table(samples, HOURLY))


def test_nothing_counts_twice_and_the_record_stays_small_even_in_a_shuffle():
    rng = np.random.default_rng(0)
    samples = [Sample(HOUR + n * 1_000, partial(rng)) for n in rng.permutation(6_000).tolist()]
    cycle, sizes = OpenCycle.empty(len(RULES)), []
    for half in (samples[:1_000], samples[1_000:]):
        for sample in half:
            cycle.add(sample, HOURLY, RULES)
        sizes.append(len(cycle.to_json()))
    assert sizes[1] < 1.1 * sizes[0] < 8_000
    before = cycle.to_json()
    assert not any(cycle.add(sample, HOURLY, RULES) for sample in samples)
    assert cycle.to_json() == before


def test_a_decimal_step_cuts_where_it_is_written():
    assert Sampling.parse("hours", "0.1").step_of(round(0.3 * TICKS)) == 3


@pytest.mark.parametrize(
    ("step", "seconds"), [("90s", 90), ("10 min", 600), ("1.5h", 5_400), ("1w", 604_800)]
)
def test_a_step_with_a_unit_goes_by_the_clock(step, seconds):
    assert Sampling.parse("time", step) == Sampling("time", seconds * TICKS, by_clock=True)


@pytest.mark.parametrize("step", ["0", "-1", "1M", "1y", "h", "nan", "1e99", "1e-9", "1,5h", ""])
def test_any_other_step_is_refused(step):
    with pytest.raises(DataError, match="is not the step of a cycle"):
        Sampling.parse("time", step)


def test_a_rule_goes_by_any_name_of_its_channel_and_is_never_ignored():
    rules = Sampling.parse("time", "1h", {"EGT": "most", "s2": "last"})
    chosen = rules.rules_for(turbofan.CHANNELS, {"EGT": "T50"})
    assert chosen[3:7] == [Rule.MEAN, Rule.LAST, Rule.MEAN, Rule.MOST]
    with pytest.raises(DataError, match="a rule for EGT, which is none of"):
        rules.rules_for(turbofan.CHANNELS, {})
    with pytest.raises(DataError, match="'max' is not a rule for T50"):
        Sampling.parse("time", "1h", {"T50": "max"})


def test_the_daemon_can_fold_samples_without_a_table_library():
    code = "import sys; from rulwatch_models.cycles import names, open_cycle; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "pyarrow"} & set(modules)
