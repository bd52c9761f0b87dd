"""From the rows of a table that is being imported to cycles."""

import numpy as np

from rulwatch_daemon.channels import ChannelSet
from rulwatch_daemon.cycle import Cycle, Form, in_our_names
from rulwatch_daemon.inputs import values
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_models.cycles.table import Table


def read_table_rows(reader: CycleReader, channels: ChannelSet, table: Table) -> list[Cycle]:
    """The cycles that `reader` would give, had each row come as a message in our own names.

    A table in the bundle's channels holds the readings already, so only its odd rows are parsed.
    """
    names, missing = table.channels.names, np.isnan(table.readings)
    rows = np.where(missing, None, table.readings).tolist()  # type: ignore[call-overload]
    times = [None] * len(table) if table.times is None else table.times.tolist()
    times = [None if when != when else when for when in times]  # NaN is a missing time
    is_ours = names == channels.known.names and channels.rename(names) == {n: n for n in names}
    too_large = np.count_nonzero(abs(table.readings) > values.MAX_READING, axis=1)
    sound = is_ours & (too_large == 0)
    # Equal readings must be equal bytes, so there is one NaN and no -0.0.
    readings = np.where(missing, np.nan, table.readings + 0.0).astype(np.float64)

    cycles = []
    for number, when, row, is_sound, packed in zip(
        table.cycles.tolist(), times, rows, sound.tolist(), readings, strict=True
    ):
        source = in_our_names(number, when, dict(zip(names, row, strict=True)))
        time = None if when is None else values.time_text(when)
        if is_sound and (time or when is None) and values.whole(number, 0) is not None:
            cycles.append(Cycle(source, number, None, time, packed.tobytes(), form=Form.OURS))
        else:
            cycles.append(reader.read_one(source, Form.OURS))
    return cycles
