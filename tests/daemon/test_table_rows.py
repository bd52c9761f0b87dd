"""An import takes a short cut from a table's rows to cycles, which must change nothing."""

from dataclasses import replace

import numpy as np
import pytest

from rulwatch_daemon.cycle import Form
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_daemon.inputs.table_rows import read_table_rows
from tests.daemon.bench import as_table, life


@pytest.mark.parametrize(
    "settings", [{}, {"columns": {"T24": "T30", "T30": "T24"}}, {"bundle": "none"}]
)
def test_each_row_gives_the_cycle_that_its_message_would(make_bench, settings):
    policy, table, draw = make_bench(**settings).policy, as_table(life()), np.random.default_rng(0)
    for odd in (np.nan, -np.nan, -0.0, np.inf, -1e31):
        table.readings[draw.random(table.readings.shape) < 0.01] = odd
    table.readings[5], table.cycles[6], table.cycles[7] = np.nan, -1, 2**31
    times = draw.choice([1.7e9, 1.7e9 + 0.25, np.nan, 5.0], len(table))
    reader = CycleReader.of(policy)
    for each in (table, replace(table, times=times)):
        cycles = read_table_rows(reader, policy.channels, each)
        assert cycles == [reader.read_one(cycle.source, Form.OURS) for cycle in cycles]
        assert [cycle.source["cycle"] for cycle in cycles] == table.cycles.tolist()
        assert 0 < sum(bool(cycle.problem) for cycle in cycles) < len(table) / 2
