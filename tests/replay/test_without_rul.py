"""`rulwatch replay` at a daemon that only records or watches, through a real Mosquitto."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd
import pytest

from benchmarks.watching import beginning, trained
from rulwatch_daemon.admin.transfer import export_rows
from rulwatch_daemon.messages import Rejection, Response
from rulwatch_models.errors import RulwatchError
from rulwatch_replay.receipts import ReceiptLedger
from rulwatch_replay.simulate import pumps, turbofans
from rulwatch_training.data.runs import runs_of, table_of
from tests.daemon.bench import Daemon


@pytest.fixture
def serve(broker, invoke, tmp_path):
    """Start a daemon. Return it, and a function that replays a frame at it."""

    def serve(**settings):
        daemon = stack.enter_context(closing(Daemon(broker, tmp_path / "state", **settings)))

        def replay(frame, *options):
            frame.to_csv(file := tmp_path / "in.csv", index=False)
            with ThreadPoolExecutor() as pool:
                run = pool.submit(invoke, "replay", file, "--broker", broker.url, *options)
                daemon.until(run.done)
            return run.result().stdout

        return daemon, replay

    with ExitStack() as stack:
        yield serve


@pytest.mark.parametrize("samples", [{}, {"cycle_from": "time", "cycle_step": "1h"}])
def test_a_recording_daemon_has_every_cycle_by_name_when_the_replay_ends(serve, samples):
    daemon, replay = serve(bundle="none", **samples)
    frame = pumps(3, seed=0).to_frame().query("cycle <= 150 or 900 < cycle <= 910")
    said = replay(frame, "--check", "--fleet", "replay-a")
    assert "Taken      480 of 480 cycles" in said
    header, *rows = export_rows(daemon.store, ["replay-a"])
    stored, channels = pd.DataFrame(rows, columns=header), frame.columns[1:]
    np.testing.assert_array_equal(stored[channels].astype(float), frame[channels])
    with pytest.raises(RulwatchError, match="no predictions to score or save"):
        replay(frame, "--output", "/dev/null")
    with pytest.raises(RulwatchError, match="load real ones with `rulwatch import`"):
        replay(frame, "--fleet", "north", "--force")


def test_a_watching_daemons_alerts_and_rejections_are_all_reported(serve, tmp_path):
    runs = runs_of(turbofans(23, seed=0))
    (bundle := trained([beginning(run, 70) for run in runs[:20]])).save(tmp_path / "young")
    _, replay = serve(bundle=str(tmp_path / "young"))
    frame = table_of(runs[20:], bundle.manifest.channels).to_frame()
    said = replay(frame, "--check", "--repeat", 0.1)
    assert f"Taken      {len(frame)} of {len(frame)} cycles" in said
    assert "Alerts     3 anomaly\n" in said
    frame.iloc[4, 6:] = np.nan
    with pytest.raises(RulwatchError, match=r"1 of 9 cycles were not taken; .* cycle 5"):
        replay(frame[:9], "--check")


@pytest.mark.parametrize("ok", [True, False])
def test_cycles_that_never_reached_the_daemon_get_no_receipt(ok):
    ledger = ReceiptLedger(pumps(1, seed=0).take(np.arange(3)), by_name=True)
    for _ in range(3):
        ledger.send()
    engine, command = ledger.ask()
    for id_ in ("another's", json.loads(command)["id"]):
        assert not ledger.done
        ledger.receive(engine, "response", Response(id=id_, ok=ok).model_dump_json().encode())
    assert (ledger.done, ledger.answered) == (ok, 3 * ok)


@pytest.mark.parametrize("held", [True, False])
def test_an_empty_quarantine_vouches_only_for_a_wild_cycle_that_was_held(held):
    ledger = ReceiptLedger(pumps(1, seed=0).take(np.arange(1)), by_name=True)
    ledger.send()
    engine, command = ledger.ask()
    wild = Rejection(reason="wild_cycle", detail="far off", cycle=1, held=held)
    done = Response(id=json.loads(command)["id"], ok=True, detail="and 0 are still held")
    for leaf, message in (("rejected", wild), ("response", done)):
        ledger.receive(engine, leaf, message.model_dump_json().encode())
    assert ledger.done
    assert bool(ledger.rejections) != held
