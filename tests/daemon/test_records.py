"""The commands that work on the store itself."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from rulwatch_daemon.admin.doctor import check_bundle, check_configuration
from rulwatch_daemon.errors import SettingsError, StoreError
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import FILE_NAME, open_store
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from tests.daemon.bench import as_table, changed, life, named, shifted


@pytest.fixture
def on_store(bench, cli):
    return lambda *words: cli(*words, "--state", bench.settings["state"])


def variant(folder, **manifest):
    """The lite bundle with another manifest."""
    bundle = load_bundle("lite")
    replace(bundle, manifest=bundle.manifest.model_copy(update=manifest)).save(folder)
    return str(folder)


def test_history_says_what_happened_and_who_did_it(bench, on_store):
    bench.send(life(), b"x")
    bench.obey("ack", revision=1, by="[bold]ada\x1b[2J", note="slot booked")
    entries = json.loads(on_store("history", "north/17", "--json").stdout)
    assert [entry["kind"] for entry in entries[:4]] == ["cycle", "prediction"] * 2
    assert entries[1]["content"]["bundle"] == bench.policy.label
    assert entries[-1]["content"]["command"]["note"] == "slot booked"
    assert len(on_store("history", "north/17").stdout.splitlines()) == len(entries) + 1
    brief = on_store("history", "north/17", "--brief").stdout
    assert "low_rul acknowledged by [bold]ada[2J (slot booked)" in brief
    assert "RUL" not in brief
    with pytest.raises(StoreError, match="no engine north/18"):
        on_store("history", "north/18")


def test_import_loads_the_past_once_and_publishes_only_where_engines_stand(
    bench, on_store, tmp_path
):
    file = tmp_path / "past.csv"
    as_table(life()[::-1]).to_frame().to_csv(file, index=False)
    words = ("import", file, "--fleet", "north", "--bundle", "lite")
    with pytest.raises(StoreError, match="stop it"):
        on_store(*words)
    bench.close()
    assert f"Stored {len(life())} cycles" in on_store(*words).stdout
    assert f"{len(life())} more were there already" in on_store(*words).stdout
    bench.restart()
    bench.tend()
    assert (len(bench.on("prediction")), bench.changes()) == (1, [("raised", "critical")])
    bench.assert_follows(life())


def test_import_reports_what_it_could_not_use(bench, on_store, tmp_path):
    bench.close()
    file, words = tmp_path / "past.csv", ("--fleet", "north", "--bundle", "lite")
    as_table(life()[:5], "a/b").to_frame().to_csv(file, index=False)
    with pytest.raises(DataError, match="a/b"):
        on_store("import", file, *words)
    as_table([*life()[:5], *shifted(life()[:1], 900)]).to_frame().to_csv(file, index=False)
    result = on_store("import", file, *words)
    assert result.exit_code == 1
    assert "1 were rejected (wild_cycle)" in result.stderr


def test_import_reads_a_file_with_the_gateways_column_map(bench, on_store, tmp_path, monkeypatch):
    bench.close()
    monkeypatch.setenv("RULWATCH_COLUMNS", "ts=time,EGT=T50")
    frame = as_table(life()[:5]).to_frame().rename(columns={"T50": "EGT"})
    frame.assign(ts="2027-01-02T10:00:00Z").to_csv(tmp_path / "past.csv", index=False)
    result = on_store("import", tmp_path / "past.csv", "--fleet", "north", "--bundle", "lite")
    assert "Stored 5 cycles" in result.stdout


@pytest.mark.parametrize("failed", [True, False])
def test_import_does_not_take_an_ended_life_for_a_running_engine(bench, on_store, tmp_path, failed):
    bench.send(life()[:5])
    bench.obey("overhaul", failed=failed)
    bench.send(life(1)[:5])
    bench.close()
    (tmp_path / "lives.csv").write_text(on_store("export").stdout)
    with pytest.raises(DataError, match="north:17:1 is running"):
        on_store("import", tmp_path / "lives.csv", "--fleet", "south", "--bundle", "lite")


def test_export_gives_each_life_as_corrected_with_its_outcome(bench, on_store):
    bench.send(life()[:10])
    bench.obey("amend", cycle=2, values={"T50": None})
    bench.obey("overhaul", at_cycle=11, failed=True)
    bench.send(shifted(life(1)[:3], 10))
    bench.send(life()[:2], engine="=cmd/a:b")
    bench.obey("retire", "=cmd/a:b")
    bench.send(life()[:2], engine="replay-1/1")
    rows = list(csv.DictReader(io.StringIO(on_store("export").stdout)))
    assert {(row["engine"], row["status"]): int(row["cycle"]) for row in rows} == {
        ("'=cmd:a%3Ab:1", "removed"): 2,
        ("north:17:1", "failed"): 10,
        ("north:17:2", "running"): 3,
    }
    assert [row["T50"] for row in rows[2:4]] == [str(named(life()[0])["T50"]), ""]
    assert len(on_store("export", "--fleet", "replay-1").stdout.splitlines()) == 3


def test_preview_tells_what_a_reload_will_do_and_changes_nothing(bench, on_store):
    warned = bench.until_warning(life())
    bench.send(life()[: warned - 1])
    bench.send(life()[:warned], engine="north/18")

    def changes(*flags):
        result = json.loads(on_store("preview", "--bundle", "lite", "--json", *flags).stdout)
        return {change["engine"]: change["change"] for change in result["changes"]}

    assert changes() == {}
    assert "no longer be due" in changes("--threshold", 12)["18"]
    assert changes("--threshold", 60) == {"17": "low_rul would be raised as warning"}
    assert "1 of 2 engines" in on_store("preview", "--bundle", "lite", "--threshold", 60).stdout
    bench.tend()
    assert bench.changes() == []
    bench.restart(threshold=60)
    bench.tend()
    assert bench.changes() == [("raised", "warning")]


def test_stored_cycles_serve_a_bundle_with_its_channels_in_another_order(bench, tmp_path):
    bench.send(life()[:140])
    before, channels = bench.retained(), bench.policy.manifest.channels
    bench.restart(
        bundle=variant(tmp_path, channels=Channels(channels.settings, channels.sensors[::-1]))
    )
    bench.tend()
    after = bench.retained()
    assert (after["bundle"], after["revised"]) == (bench.policy.label, True)
    assert after["bundle"] != before["bundle"]
    assert after["rul"] == pytest.approx(before["rul"], abs=0.05)


def test_a_bundle_that_cannot_judge_the_stored_cycles_says_so(bench, on_store, tmp_path):
    bench.send(life()[:10])
    scaling = bench.policy.manifest.scaling
    foreign = variant(tmp_path, scaling=scaling.model_copy(update={"mean": scaling.mean * 2}))
    assert "cannot judge" in on_store("preview", "--bundle", foreign).stdout
    bench.restart(bundle=foreign)
    bench.tend()
    bench.restart(bundle="lite")
    bench.tend()
    assert bench.changes("data_quality") == [("raised", "critical"), ("cleared", "critical")]


def test_a_forgotten_bundle_does_not_hand_the_store_to_the_default(bench):
    bench.tend()
    forgetful = replace(bench.policy, settings=type(bench.policy.settings)(), label="default@0")
    with pytest.raises(SettingsError, match="last run with the bundle lite@"):
        forgetful.check_intended(bench.store)


def test_backup_and_restore_overwrite_nothing_and_refuse_damage(bench, on_store, cli, tmp_path):
    bench.send(life())
    copy = tmp_path / "copy.db"
    on_store("backup", copy)
    with pytest.raises(StoreError, match="exists already"):
        on_store("backup", copy)
    with pytest.raises(StoreError, match="has a store already"):
        on_store("restore", copy)
    copy.write_bytes(copy.read_bytes()[:-20_000])
    with pytest.raises(StoreError, match="restore a backup"):
        cli("restore", copy, "--state", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_an_escalation_after_a_restore_is_not_mistaken_for_a_repeat(bench, on_store, cli, tmp_path):
    bench.send(life()[: bench.until_warning(life())])
    on_store("backup", tmp_path / "copy.db")
    bench.obey("ack", revision=1)
    cli("restore", tmp_path / "copy.db", "--state", tmp_path / "new")
    bench.restart(state=tmp_path / "new")
    bench.send(life())
    _, acknowledged, escalated = bench.on("alert/low_rul")
    assert (escalated["id"], escalated["severity"]) == (acknowledged["id"], "critical")
    assert escalated["revision"] > acknowledged["revision"]


def test_prune_drops_only_the_cycles_and_predictions_of_ended_lives(bench, on_store):
    bench.send(life())
    bench.obey("overhaul")
    bench.send(life(1)[:5])
    bench.close()
    assert "Dropped 0 cycles" in on_store("prune", "--before", "2020-01-01").stdout
    assert f"Dropped {len(life())} cycles" in on_store("prune", "--before", "2099-01-01").stdout
    bench.restart()
    assert [len(bench.history(kind)) for kind in ("cycle", "prediction", "alert")] == [5, 5, 2]
    bench.send(life(1)[5])
    bench.assert_follows(life(1)[:6])


@pytest.mark.parametrize(
    ("change", "cause"),
    [("user_version = 99", "upgrade rulwatch"), ("application_id = 1", "not a rulwatch store")],
)
def test_a_newer_or_foreign_store_is_refused(bench, change, cause):
    bench.close()
    with closing(sqlite3.connect(bench.settings["state"] / FILE_NAME)) as connection:
        connection.execute(f"PRAGMA {change}")
    with pytest.raises(StoreError, match=cause), open_store(bench.settings["state"]):
        pass


def test_an_old_sqlite_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"needs SQLite 3\.37"), open_store(tmp_path):
        pass


def test_doctor_refuses_what_run_would(bench):
    bench.tend()
    with pytest.raises(SettingsError, match="last run with the bundle lite@"):
        check_bundle(Settings(state=bench.settings["state"]))
    with pytest.raises(SettingsError, match="http_token_file"):
        check_configuration(Settings(http="0.0.0.0:0"))


def test_a_commit_is_on_disk_before_it_returns(bench):
    assert bench.store.value("PRAGMA synchronous") == 2  # FULL


def test_doctor_shows_how_a_message_would_be_read(cli, tmp_path):
    sample, values = tmp_path / "sample.json", named(changed(life()[0], T50=1401.5))
    sample.write_text(json.dumps({"n": 1, "EGT": values.pop("T50"), "fw": "1.2", **values}))
    words = ("doctor", "--message", sample, "--bundle", "lite")
    unmapped = cli(*words)
    assert (unmapped.exit_code, unmapped.stdout[:18]) == (1, "rejected, unmapped")
    mapped = cli(*words, "--columns", "n=cycle,EGT=T50")
    lines = [" ".join(line.split()) for line in mapped.stdout.splitlines()]
    assert mapped.exit_code == 0
    assert {"cycle 1", "T50 1401.5", 'not read {"fw":"1.2"}', "usable"} <= set(lines)
