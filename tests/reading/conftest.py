import numpy as np
import pytest

from rulwatch_replay.simulate import turbofans


@pytest.fixture(scope="session")
def reference():
    """The first cycles of two simulated engines."""
    fleet = turbofans(2, seed=0)
    return fleet.take(fleet.cycles <= 12)


@pytest.fixture
def frame(reference):
    return reference.to_frame()


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file of this name, and return its path."""

    def save(content: str | bytes, name: str = "cycles.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="session")
def assert_is_reference(reference):
    def check(table):
        assert (table.channels, table.names) == (reference.channels, reference.names)
        for field in ("engines", "cycles", "readings"):
            np.testing.assert_array_equal(getattr(table, field), getattr(reference, field))

    return check
