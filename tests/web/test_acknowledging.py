"""`/api/ack`: who may, what goes on record, and what the operator is told."""

import json

import pytest

from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.web import app
from rulwatch_daemon.web.config import WebConfig
from tests.broker import wait_until
from tests.web.fleet import OPERATOR, ack_request, ask, life
from tests.web.servers import page_alone

VIEWER = "the-viewers-own-token"


def open_alert(daemon, fleet: str, engine: str) -> dict:
    return daemon.get(f"/api/engine?fleet={fleet}&engine={engine}").json["alerts"][0]


def test_it_is_off_without_an_operators_token(daemon):
    for token in ("", OPERATOR):
        answer = daemon.acknowledge(open_alert(daemon, "north", "worn"), token)
        assert answer.status == 403
        assert "set http_operator_token_file" in answer.json["error"]


def test_the_two_tokens_must_differ(tmp_path):
    (file := tmp_path / "token").write_text(VIEWER)
    with pytest.raises(SettingsError, match="the same token"):
        WebConfig.of(Settings(http_token_file=file, http_operator_token_file=file))


def test_it_is_the_recorded_command_and_needs_no_broker(start, broker, rulwatch, tmp_path):
    (tmp_path / "viewer").write_text(VIEWER)
    (tmp_path / "operator").write_text(OPERATOR)
    files = {"http_token_file": "viewer", "http_operator_token_file": "operator"}
    daemon, viewer = start(**files), {"Authorization": f"Bearer {VIEWER}"}
    daemon.send("north/17", life()[:-25])
    [warning] = daemon.client.wait_for("rul/north/17/alert/low_rul", severity="warning")
    assert daemon.acknowledge(warning, VIEWER, viewer).status == 403
    assert daemon.acknowledge(warning, OPERATOR).status == 401

    daemon.send("north/17", life()[-25:])
    [critical] = daemon.client.wait_for("rul/north/17/alert/low_rul", severity="critical")
    unread = daemon.acknowledge(warning, OPERATOR, viewer)
    assert unread.status == 409
    assert "(critical, raised); read it" in unread.json["error"]

    broker.stop()
    wait_until(lambda: daemon.get("/healthz", **viewer).status == 503)
    note = "\U0001f527\x01" * 500  # as long as a note can be
    answer = daemon.acknowledge(critical, OPERATOR, viewer, by=" Ana ", note=note)
    assert (answer.status, answer.json["ok"]) == (200, True)
    history = rulwatch("history", "north/17", "--json", "--state", daemon.state).stdout
    latest = {one["kind"]: one["content"] for one in json.loads(history)}
    alert, command = latest["alert"], latest["command"]
    assert (alert["state"], alert["by"], alert["note"]) == ("acknowledged", "Ana", note)
    assert (command["command"]["action"], command["response"]) == ("ack", answer.json)
    assert OPERATOR not in history + (tmp_path / "rulwatch.log").read_text()


@pytest.mark.parametrize(
    ("fields", "status", "complaint"),
    [
        ({"by": " "}, 400, "by"),
        ({"note": "x" * 1001}, 400, "note"),
        ({"note": "x" * 40_000}, 413, "at most"),
        ({"action": "retire"}, 400, "action: unknown key"),
        ({"engine": "#"}, 400, "engine"),
        ({"engine": "nobody"}, 404, "no engine north/nobody"),
        ({"kind": "low_rul"}, 409, "no open low_rul alert"),
        ({"alert": "an earlier one"}, 409, "the alert is now"),
    ],
)
def test_a_bad_request_is_told_why_and_changes_nothing(site, fields, status, complaint):
    alert = open_alert(site, "north", "quiet")
    answer = site.acknowledge(alert, **fields)
    assert answer.status == status
    assert complaint in answer.json["error"]
    assert open_alert(site, "north", "quiet") == alert


def test_what_the_daemon_has_not_committed_is_not_called_done(site, monkeypatch):
    monkeypatch.setattr(app, "PATIENCE", 0.1)
    request = ack_request(open_alert(site, "north", "quiet"))
    with page_alone(site.state, operator_token=OPERATOR) as served:
        headers = {"X-Operator-Token": OPERATOR}
        answer = ask(served.config.port, "/api/ack", "POST", headers, request)
    assert answer.status == 504
    assert "has not confirmed" in answer.json["error"]
