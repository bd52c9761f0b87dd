import numpy as np
import pytest

from rulwatch_models.cycles import turbofan
from rulwatch_models.files.reading import read_table

column = turbofan.CHANNELS.names.index


def only_refusal(predictor, readings):
    refusals = predictor.screen(readings)
    assert len(refusals) == len(readings)
    assert len({refusal.reason for refusal in refusals.values()}) == 1
    return refusals[0]


def test_an_unknown_operating_condition_is_refused(lite, readings):
    readings[:, column("setting_1")] = 15
    refusal = only_refusal(lite, readings)
    assert refusal.reason == "unknown_condition"
    assert "setting_1=15" in refusal.detail


def test_other_units_are_refused(lite, readings):
    readings[:, [column(name) for name in ("T24", "T30", "T50")]] /= 1.8
    refusal = only_refusal(lite, readings)
    assert refusal.reason == "implausible_readings"
    assert "T30=" in refusal.detail
    assert "units" in refusal.detail


@pytest.mark.parametrize("pair", [("T30", "T50"), ("P30", "phi"), ("W31", "W32"), ("Nc", "NRc")])
def test_swapped_columns_are_refused(lite, readings, pair):
    columns = [column(name) for name in pair]
    readings[:, columns] = readings[:, columns[::-1]]
    refusal = only_refusal(lite, readings)
    assert all(f"{name}=" in refusal.detail for name in pair)


def test_too_many_missing_sensors_are_refused(lite, readings):
    readings[:, [column(name) for name in ("T24", "T30", "T50")]] = np.nan
    assert lite.screen(readings) == {}
    readings[:, column("W31")] = np.nan
    assert only_refusal(lite, readings).reason == "too_many_missing"


def test_unused_sensors_may_hold_anything(live, readings):
    intact = live(readings)
    readings[:, column("T2")], readings[:, column("epr")] = np.nan, 1e9
    changed = live(readings)
    assert (changed.rul.tolist(), changed.flags) == (intact.rul.tolist(), intact.flags)


def test_without_settings_the_sensors_tell_the_condition(live, nasa):
    table = read_table(nasa / "train_FD004.txt")
    readings = table.readings[table.engines == 0]
    intact = live(readings)
    readings[:, :3] = np.nan
    np.testing.assert_allclose(live(readings).rul, intact.rul, atol=0.5)
