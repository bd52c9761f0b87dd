"""What the docs give a subscriber: the schemas, and the example client."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from rulwatch_daemon.schemas import schemas
from tests.broker import wait_until
from tests.web.fleet import life

DOCS = Path(__file__).parents[2] / "docs"


def validator(name: str) -> Draft202012Validator:
    return Draft202012Validator(json.loads((DOCS / "schemas" / f"{name}.json").read_text()))


def test_the_schemas_in_the_docs_match_the_code():
    published = {path.name: path.read_text() for path in (DOCS / "schemas").iterdir()}
    assert published == schemas(), "run: python -m rulwatch_daemon.schemas docs/schemas"


def test_all_that_a_daemon_hears_and_says_fits_its_schema(daemon):
    payloads = {
        "api-fleet": [daemon.get("/api/fleet").json],
        "api-engine": [daemon.get("/api/engine?fleet=north&engine=worn").json],
        "api-outlook": [daemon.get("/api/outlook").json],
        "alert": daemon.client.payloads("rul/+/+/alert/+"),
    }
    for leaf in ("cycle", "command", "prediction", "rejected", "response", "status"):
        payloads[leaf] = daemon.client.payloads(f"rul/+/+/{leaf}")
    payloads["api-scorecard"] = [daemon.get("/api/scorecard").json]
    payloads["api-sensors"] = [daemon.get("/api/sensors?fleet=north&engine=worn").json]
    seen = {key: payloads["alert"][-1][key] for key in ("fleet", "engine", "kind", "revision")}
    payloads["api-ack"] = [seen | {"alert": payloads["alert"][-1]["id"], "by": "Ann"}]
    assert {f"{name}.json" for name in payloads} == set(schemas())
    for name, bodies in payloads.items():
        assert bodies, name
        for body in bodies[-20:]:
            validator(name).validate(body)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("cycle", {"cycle": -1, "sensors": [1.0]}),
        ("cycle", {"cycle": 1, "sensors": ["1.0"]}),
        ("cycle", []),
        ("command", {"id": "1", "revision": 1}),
        ("command", {"id": "1", "action": "overhaul", "at_cycel": 5}),
    ],
)
def test_the_schemas_refuse_what_the_daemon_would(name, body):
    assert not validator(name).is_valid(body)


def test_the_example_client_prints_each_real_alert_once(broker, start, tmp_path):
    daemon, output = start(), tmp_path / "printed"
    command = [sys.executable, DOCS / "examples" / "subscriber.py", broker.host, str(broker.port)]
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as example:
        try:
            wait_until(lambda: "online" in output.read_text())
            daemon.send("replay-1/17", life())
            daemon.send("north/17", life())
            [alert] = daemon.client.wait_for("rul/north/17/alert/low_rul")
            daemon.client.publish("rul/north/17/alert/low_rul", alert)  # as after a reconnection
            daemon.client.publish("rul/north/18/alert/low_rul", b"")
            daemon.process.kill()
            wait_until(lambda: "offline" in output.read_text())
        finally:
            example.kill()
    assert output.read_text().splitlines() == [
        "daemon main is online",
        f"north/17: low_rul raised, critical: {alert['detail']}",
        "daemon main is offline",
    ]
