"""Due dates in predictions and alerts, and the same from `predict` and `import`."""

import csv
import io
import random
from datetime import UTC, datetime

import pytest

from rulwatch_daemon.core.monitor import DAY
from tests.daemon.bench import TOLERANCE, life, named

START = 1.7e9
KEYS = {"earliest": "lower", "expected": "rul", "latest": "upper"}


def timed(cycles: list[dict], days: float = 1, start: float = START) -> list[dict]:
    return [cycle | {"time": start + cycle["cycle"] * days * DAY} for cycle in cycles]


def seconds(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def assert_dated(prediction: dict, time: float, pace: float) -> None:
    for key, bound in KEYS.items():
        expected = time + prediction[bound] * pace
        assert seconds(prediction["due"][key]) == pytest.approx(expected, abs=1)


def test_dates_are_the_bounds_at_the_engines_own_pace_and_the_alert_has_them(bench):
    cycles = life()[: bench.until_warning(life())]
    for engine, days in (("north/17", 1), ("north/18", 0.25)):
        bench.send(timed(cycles, days), engine=engine)
        prediction = bench.retained(engine=engine)
        assert_dated(prediction, START + len(cycles) * days * DAY, days * DAY)
        assert bench.retained("alert/low_rul", engine)["due"] == prediction["due"]
    bench.restart()
    bench.obey("ack", revision=1)
    assert bench.retained("alert/low_rul")["due"] == bench.retained()["due"]


def test_a_figure_at_the_cap_has_no_date_and_a_new_life_has_no_pace(bench):
    bench.send(timed(life()[:20]))
    assert bench.retained()["capped"]
    assert bench.retained()["due"]["latest"] is None
    bench.obey("overhaul")
    bench.send(timed(life(1)[:3], start=START + 30 * DAY))
    assert bench.retained()["due"] is None


def test_without_times_the_pace_is_that_of_arrival_and_never_of_a_backlog(bench):
    cycles = life()[:-15]
    bench.send(cycles[:60], *cycles[60:-12])
    assert not any(prediction["due"] for prediction in bench.on("prediction"))
    for cycle in cycles[-12:-3] + cycles[-2:]:
        bench.now += 2 * DAY * (1 + (cycle is cycles[-2])) - 2
        bench.send(cycles[:3])  # repeats
        bench.send(cycle)
    arrived = bench.now
    assert_dated(bench.retained(), arrived, 2 * DAY)
    bench.now += 5 * DAY
    bench.restart(threshold=40)
    bench.tend()
    assert bench.retained()["revised"]
    assert_dated(bench.retained(), arrived, 2 * DAY)
    bench.send(cycles[-3])
    assert bench.on("prediction")[-2]["due"] is None
    assert seconds(bench.retained()["due"]["expected"]) < arrived + 2 * DAY * 25


def test_a_clock_in_the_future_gives_no_dates(bench):
    bench.send(timed(life()[:40], start=bench.now + 2 * DAY))
    assert not any(prediction["due"] for prediction in bench.on("prediction"))


def test_samples_by_the_clock_have_the_pace_of_their_steps(make_bench):
    bench = make_bench(cycle_from="time", cycle_step="1h")
    start = (bench.now // 3600 - 500) * 3600
    samples = [named(one) | {"time": start + one["cycle"] * 3600 + 60} for one in life()[:-15]]
    bench.send(samples)
    assert_dated(bench.retained(), start + (len(samples) - 1) * 3600, 3600)


def test_samples_by_an_hour_meter_have_the_pace_of_the_calendar(make_bench):
    bench = make_bench(cycle_from="hours", cycle_step=1)
    samples = [named(one) | {"hours": one["cycle"] - 0.5} for one in life()[:-15]]
    bench.send(samples[:-24])
    for sample in samples[-24:]:  # it runs for two hours a day
        bench.now += DAY / 2 - 1
        bench.send(sample)
    assert_dated(bench.retained(), bench.now, DAY / 2)


@pytest.fixture
def irregular(tmp_path):
    """Cycles at uneven times, and a file of them."""
    draw, time, cycles = random.Random(1), START, []
    for cycle in life()[:-10]:
        time += draw.choice([1800, 1800, DAY, 3 * DAY] + [20 * DAY] * (cycle["cycle"] % 50 == 0))
        cycles.append(cycle | {"time": datetime.fromtimestamp(time, UTC).isoformat()})
    rows = [
        {"engine": 17, "cycle": one["cycle"], "time": one["time"]} | named(one) for one in cycles
    ]
    draw.shuffle(rows)
    with (tmp_path / "cycles.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return cycles, tmp_path / "cycles.csv"


def test_predict_gives_the_daemons_dates_whatever_its_batches_and_restarts(bench, cli, irregular):
    cycles, file = irregular
    bench.send(cycles[:50], *cycles[50:90])
    bench.restart()
    bench.send(*cycles[90:])
    rows = csv.DictReader(io.StringIO(cli("predict", file, "--bundle", "lite").stdout))
    by_cycle = {int(row["cycle"]): row for row in rows}
    for prediction in bench.on("prediction"):
        ours = [seconds((prediction["due"] or {}).get(key)) for key in KEYS]
        theirs = [seconds(by_cycle[prediction["cycle"]][f"due_{key}"]) for key in KEYS]
        assert ours == pytest.approx(theirs, abs=TOLERANCE * 2 * DAY)
    assert all(ours)


def test_an_import_keeps_the_files_times(bench, cli, irregular):
    cycles, file = irregular
    bench.send(cycles, engine="south/17")
    expected = bench.retained(engine="south/17")
    bench.close()
    cli("import", file, "--fleet", "north", "--state", bench.settings["state"], "--bundle", "lite")
    bench.restart()
    bench.deliver([])
    assert bench.retained()["time"] == expected["time"]
    dates = [seconds(one["due"]["expected"]) for one in (bench.retained(), expected)]
    assert dates[0] == pytest.approx(dates[1], abs=TOLERANCE * 2 * DAY)


def test_a_file_whose_times_cannot_be_read_is_predicted_without_dates(cli, irregular):
    _, file = irregular
    file.write_text(file.read_text().replace("+00:00", " or so", 1))
    header = cli("predict", file, "--bundle", "lite").stdout.splitlines()[0]
    assert header.endswith(",risk")
