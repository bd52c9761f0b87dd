"""An engine's pace, from the times of its cycles or from when they arrived."""

import random
from itertools import accumulate

import pytest

from rulwatch_models.cycles.pace import DAY, RecentPace, Timing

MONDAY, HOUR, CAP = 1_767_571_200, 3600, 125  # 5 January 2026
NOW = MONDAY + 5000 * DAY


def follow(times, *, own: bool = True, numbers=None) -> list[Timing | None]:
    """`times` are in days, and are the cycles' own or else those of their arrival."""
    pace, timings = RecentPace(), []
    for number, days in zip(numbers or range(1, len(times) + 1), times, strict=True):
        time = MONDAY + days * DAY
        pace, timing = pace.after(number, time if own else None, NOW if own else time, CAP)
        timings.append(timing)
    return timings


def days_for_a_cycle(*arguments, **keywords) -> list[float | None]:
    return [timing and timing.pace / DAY for timing in follow(*arguments, **keywords)]


def working_days(weeks: int, cycles_a_day: int) -> list[float]:
    days = (day for day in range(7 * weeks) if day % 7 < 5)
    return [day + (8 + n / 2) / 24 for day in days for n in range(cycles_a_day)]


either_clock = pytest.mark.parametrize("own", [True, False])


def test_a_daily_engine_has_a_pace_after_a_week():
    assert days_for_a_cycle(range(10)) == [None] * 7 + [1] * 3
    assert days_for_a_cycle(range(12), own=False) == [None] * 9 + [1] * 3


@either_clock
@pytest.mark.parametrize("cycles_a_day", [1, 10])
def test_nights_and_weekends_count_whatever_the_day_and_hour(own, cycles_a_day):
    paces = days_for_a_cycle(working_days(9, cycles_a_day), own=own)[25 * cycles_a_day :]
    assert paces == pytest.approx([7 / 5 / cycles_a_day] * len(paces))


def test_a_morning_of_cycles_is_no_pace_but_a_good_part_of_a_life_is():
    paces = days_for_a_cycle([n / 24 / 6 for n in range(40)])
    assert paces[:32] == [None] * 32
    assert paces[32:] == pytest.approx([1 / 24 / 6] * 8)


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_times_that_were_stamped_on_sending_give_no_pace(seconds):
    assert not any(follow([n * seconds / DAY for n in range(200)]))


@either_clock
@pytest.mark.parametrize("before", [1, 2, 5, 40])
@pytest.mark.parametrize("idle", [10, 30, 400])
def test_an_idle_spell_never_slows_the_pace(own, before, idle):
    paces = days_for_a_cycle([*range(before), *range(before + idle, before + idle + 40)], own=own)
    assert set(paces) == {None, 1}
    assert paces[-20:] == [1] * 20


@either_clock
@pytest.mark.parametrize(("old", "new"), [(1, 0.25), (1, 3), (1, 14), (30, 1)])
def test_a_new_pace_takes_over(own, old, new):
    times = list(accumulate([old] * 40 + [new] * max(12, round(32 / new))))
    assert days_for_a_cycle(times, own=own)[-1] == pytest.approx(new)


@either_clock
def test_cycles_that_were_never_sent_still_count(own):
    numbers = [*range(1, 20), *range(70, 75)]
    assert days_for_a_cycle(numbers, numbers=numbers, own=own)[-6:] == [1] * 6


@pytest.mark.parametrize("wrong", [-9000, 20, 5002, 40_000])
def test_a_cycle_with_a_wrong_time_has_no_dates_and_changes_no_others(wrong):
    times = [*range(30), wrong, *range(31, 60)]
    assert days_for_a_cycle(times)[29:] == [1, None] + [1] * 29


def test_a_clock_that_was_put_right_does_not_slow_the_pace():
    timings = follow([*range(-9000, -8980), *range(20)])
    assert {timing.pace for timing in timings[7:]} == {DAY}
    assert timings[20].time == MONDAY


def test_the_end_of_summer_time_changes_little():
    times = [n / 48 - (n > 500) / 24 for n in range(600)]
    assert days_for_a_cycle(times)[400:] == pytest.approx([1 / 48] * 200, rel=0.01)


@pytest.mark.parametrize("seconds", [0, 0.5, 20, 600])
def test_loading_a_past_makes_up_no_pace(seconds):
    loading = [n * seconds / DAY for n in range(130)]
    paces = days_for_a_cycle(loading + [loading[-1] + day for day in range(1, 13)], own=False)
    assert not any(paces[:131])
    assert paces[-1] == pytest.approx(1, rel=0.5 if seconds == 600 else 1e-6)


def test_the_backlog_of_an_outage_keeps_the_pace_and_its_old_cycles_get_no_dates():
    timings = follow([*range(30), *(49 + n / DAY for n in range(20)), 50, 51], own=False)
    assert not any(timings[30:45])
    assert [timing.pace for timing in timings[46:]] == pytest.approx([DAY] * 6, rel=0.001)


def test_an_upload_each_evening_gives_the_pace_of_the_day():
    paces = days_for_a_cycle([day for day in range(12) for _ in range(8)], own=False)
    assert set(paces) == {None, 1 / 8}
    assert paces[-1]


def test_a_late_arrival_does_not_spoil_the_pace():
    assert days_for_a_cycle([*range(20), 39.5, *range(21, 45)], own=False)[-1] == 1


def test_an_imported_past_with_times_gives_its_pace_to_live_cycles_without():
    pace = RecentPace()
    for day in range(20):
        pace, _ = pace.after(day, MONDAY + day * DAY, MONDAY + 20 * DAY, CAP)
    _, timing = pace.after(20, None, MONDAY + 20 * DAY, CAP)
    assert (timing.time, timing.pace) == (MONDAY + 20 * DAY, DAY)


def test_there_is_no_date_at_the_cap_or_centuries_ahead():
    timing = Timing(MONDAY, 365 * DAY, 0)
    dates = [timing.date(rul, CAP) for rul in (0, 2, 101, float("nan"))]
    assert dates == [MONDAY, MONDAY + 730 * DAY, None, None]
    assert Timing(MONDAY, DAY, 0).date(CAP, CAP) is None


@pytest.mark.parametrize("seed", range(5))
def test_any_times_give_a_sound_pace_or_none_in_little_memory(seed):
    draw, pace, number, clock = random.Random(seed), RecentPace(), 0, float(MONDAY)
    found = 0
    for _ in range(2000):
        number += draw.choice([1, 1, 1, 50])
        clock += draw.choice([0, 1, HOUR, DAY, DAY, 30 * DAY])
        own = draw.choice([clock] * 8 + [0.0, 4e9, clock - 3 * DAY, None])
        pace, timing = pace.after(number, own if seed % 2 else None, clock, CAP)
        found += bool(timing)
        assert timing is None or (1 <= timing.pace <= 60 * DAY and timing.time <= clock + DAY)
        assert len(pace.stretches.pairs) < 600
    assert found > 500
