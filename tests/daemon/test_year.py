"""A year in service, with real commands, a real daemon and a real broker. Engines are simulated."""

import io
import json
import signal

import pandas as pd
import pytest

from rulwatch_replay.simulate import turbofans
from tests.broker import wait_until
from tests.daemon.bench import TOLERANCE, as_table, bounds, changed, life

STATUS = "rul/daemon/main/status"


def test_after_each_step_the_prediction_is_that_of_the_corrected_history(
    broker, subscribe, rulwatch, cli, tmp_path
):
    client, config = subscribe(broker, "rul/#"), tmp_path / "rulwatch.toml"
    site = {"broker": broker.url, "state": "state", "http": "off"}

    def configure(**settings):
        site.update(settings)
        config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in site.items()))

    def do(*words):
        result = cli(*words, "--config", config)
        assert result.exit_code == 0, result.output
        return result.stdout

    def start():
        seen = len(client.payloads(STATUS, state="online"))
        daemon = rulwatch.start("run", "--config", config)
        client.wait_for(STATUS, seen + 1, state="online")
        return daemon

    def stream(engine, cycles):
        for cycle in cycles:
            client.publish(f"rul/{engine}/cycle", cycle)

    def check(engine, history, **expected):
        """The newest prediction is what `rulwatch predict` gives."""
        as_table(history).to_frame().to_csv(tmp_path / "history.csv", index=False)
        offline = cli("predict", tmp_path / "history.csv", "--bundle", site["bundle"], "--last")
        (row,) = pd.read_csv(io.StringIO(offline.stdout)).to_dict("records")
        live = client.wait_for(f"rul/{engine}/prediction", cycle=row["cycle"], **expected)[-1]
        assert bounds(live) == pytest.approx(bounds(row), abs=TOLERANCE)

    # Go live, with one engine's past and a fleet of others that are about to fail.
    configure(bundle="lite")
    first = life()
    as_table(first[:100]).to_frame().to_csv(tmp_path / "past.csv", index=False)
    do("import", tmp_path / "past.csv", "--fleet", "north")
    others = turbofans(60, seed=2)
    others.to_frame().to_csv(tmp_path / "others.csv", index=False)
    do("import", tmp_path / "others.csv", "--fleet", "west")
    daemon = start()
    check("north/17", first[:100])

    # It wears out, and someone takes note.
    stream("north/17", first[100:-5])
    check("north/17", first[:-5])
    alert = client.wait_for("rul/north/17/alert/low_rul")[-1]
    assert alert["id"] in do("ack", "north/17", "--by", "ada", "--note", "slot booked")
    client.wait_for("rul/north/17/alert/low_rul", state="acknowledged", by="ada")
    check("north/17", first[:-5])

    # One reading was wrong, and one cycle never happened.
    do("amend", "north/17", "--cycle", first[-6]["cycle"], "--set", "T50=1415.5")
    first[-6] = changed(first[-6], T50=1415.5)
    check("north/17", first[:-5], revised=True)
    do("amend", "north/17", "--cycle", first.pop(-8)["cycle"], "--void")
    client.wait_for("rul/north/17/prediction", 2, revised=True)
    check("north/17", first[:-5], revised=True)

    # It changes fleet, with its alert, and fails there.
    do("move", "north/17", "south/3")
    check("south/3", first[:-5])
    client.wait_for("rul/south/3/alert/low_rul", id=alert["id"], state="acknowledged")
    stream("south/3", first[-5:])
    check("south/3", first)

    # Its next life reports before anyone sends the command.
    second = life(1)
    stream("south/3", second[:10])
    client.wait_for("rul/south/3/alert/data_quality", state="raised")
    do("overhaul", "south/3", "--failed")
    client.wait_for("rul/south/3/alert/low_rul", state="cleared")
    check("south/3", second[:10], life=2)
    do("park", "south/3")
    do("retire", f"west/{others.names[0]}", "--failed")
    for name in others.names[1:]:
        client.publish(f"rul/west/{name}/command", {"id": "1", "action": "retire", "failed": True})
    client.wait_for("rul/west/+/response", len(others.names), ok=True)

    # The disk dies after a backup, and the gateway sends again what came since.
    do("backup", tmp_path / "backup.db")
    stream("south/3", second[10:20])
    check("south/3", second[:20], life=2)
    daemon.kill()
    daemon.wait()
    configure(state="restored")
    do("restore", tmp_path / "backup.db")
    daemon = start()
    stream("south/3", second[10:60])
    check("south/3", second[:60], life=2)
    record = do("history", "south/3", "--brief")
    assert all(f" {action} by " in record for action in ("ack", "amend", "move", "overhaul"))

    # The fleet's own history trains its next bundle.
    (tmp_path / "lives.csv").write_text(do("export"))
    status = pd.read_csv(tmp_path / "lives.csv").groupby("engine")["status"].first()
    assert status.value_counts().to_dict() == {"failed": 61, "running": 1}
    own = tmp_path / "own"
    rulwatch("train", "lives.csv", "--recipe", "lite", "--effort", 0.02, "--output", own)
    configure(bundle=str(own), threshold=124)
    foreseen = json.loads(do("preview", "--json"))
    assert [change["engine"] for change in foreseen["changes"]] == ["3"]
    daemon.send_signal(signal.SIGHUP)
    label = foreseen["after"]["bundle"]
    check("south/3", second[:60], bundle=label)
    raised = client.wait_for("rul/south/3/alert/low_rul", bundle=label)[0]
    assert raised["lower"] == pytest.approx(foreseen["changes"][0]["lower_after"], abs=TOLERANCE)
    wait_until(lambda: client.payloads(STATUS)[-1]["bundle"] == label)
