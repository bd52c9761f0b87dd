"""The JSON, the export, the metrics and `rulwatch status`, all from one running daemon."""

import csv
import io
import json
import re
from pathlib import Path
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rulwatch_daemon.store import read_store
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.web import detail
from tests.broker import wait_until
from tests.web.fleet import FORMULA, MARKUP, life

RULES = Path(__file__).parents[2] / "docs" / "examples" / "prometheus-rules.yml"


def names(daemon, **query) -> list[str]:
    return [one["engine"] for one in daemon.get(f"/api/fleet?{urlencode(query)}").json["engines"]]


def samples(daemon) -> list:
    families = text_string_to_metric_families(daemon.get("/metrics").body.decode())
    return [sample for family in families for sample in family.samples]


def test_the_fleet_is_sorted_by_lower_bound_and_says_what_was_published(daemon):
    overview = daemon.get("/api/fleet").json
    *predicted, unpredicted = overview["engines"]
    lowers = [one["prediction"]["lower"] for one in predicted]
    assert lowers == sorted(lowers)
    assert (unpredicted["engine"], unpredicted["prediction"]) == ("garbled", None)
    assert predicted[0]["prediction"] == daemon.client.payloads("rul/north/worn/prediction")[-1]
    assert predicted[0]["alerts"] == daemon.client.payloads("rul/north/worn/alert/low_rul")[-1:]
    assert overview["counts"] == {"all": 6, "critical": 1, "warning": 1, "blind": 1}
    assert {one["threshold"] for one in predicted if one["fleet"] == "south"} == {80}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"search": " åNGSTRÖM"}, {"Ångström"}),
        ({"search": "north/w"}, {"worn"}),
        ({"search": "north / w"}, {"worn"}),
        ({"search": "angstrom"}, {"Ångström"}),
        ({"search": "%"}, set()),
        ({"fleet": "' OR 1=1 --"}, set()),
        ({"fleet": "south"}, {"Ångström", FORMULA, "garbled"}),
        ({"show": "critical"}, {"worn"}),
        ({"show": "warning"}, {"Ångström"}),
        ({"show": "blind"}, {"garbled"}),
        ({"show": "blind", "fleet": "north"}, set()),
    ],
)
def test_search_and_filters(daemon, query, expected):
    assert set(names(daemon, **query)) == expected


def test_pages_cover_the_fleet_once(daemon):
    assert names(daemon, limit=4) + names(daemon, limit=4, offset=4) == names(daemon)
    assert daemon.get("/api/fleet?limit=1").json["matching"] == 6


@pytest.mark.parametrize(
    ("path", "status", "complaint"),
    [
        ("/api/fleet?limit=0", 400, "limit"),
        ("/api/fleet?offset=99999999999999999999", 400, "offset"),
        ("/api/fleet.csv?flet=north", 400, "flet: unknown key"),
        ("/api/engine?engine=worn", 400, "fleet"),
        ("/api/engine?fleet=north&engine=worn&life=2", 404, "north/worn has no life 2"),
        ("/api/sensors?fleet=north&engine=worn&limit=101", 400, "limit"),
        ("/api/sensors?fleet=south&engine=worn", 404, "no engine south/worn"),
        ("/api/engine?fleet=south&engine=worn", 404, "no engine south/worn"),
    ],
)
def test_a_bad_request_is_told_why(daemon, path, status, complaint):
    answer = daemon.get(path)
    assert answer.status == status
    assert complaint in answer.json["error"]


def test_an_engine_has_its_whole_life_and_the_sensors_behind_its_alert(daemon):
    engine = daemon.get("/api/engine?fleet=north&engine=worn").json
    published = daemon.client.payloads("rul/north/worn/prediction")
    assert [(point["cycle"], point["lower"]) for point in engine["history"]] == [
        (prediction["cycle"], prediction["lower"]) for prediction in published
    ]
    [alert] = engine["changes"]
    assert engine["drift"][:3] == alert["evidence"]


def test_thinning_a_long_life_hides_no_dip_and_keeps_the_newest_cycle(daemon, monkeypatch):
    with read_store(daemon.state) as store:
        worn = Engines(store).find("north", "worn")
        whole = detail.detail(store, worn).history
        monkeypatch.setattr(detail, "MAX_POINTS", 10)
        thinned = detail.detail(store, worn).history
    run = (len(whole) - 1) // 9 + 1
    assert len(thinned) <= 10
    assert thinned[-1] == whole[-1]
    for point in whole:
        assert any(abs(p.cycle - point.cycle) < run and p.lower <= point.lower for p in thinned)


def test_an_engine_shows_its_current_life_as_corrected(start):
    daemon = start()
    daemon.send("north/17", life()[:9])
    daemon.command("north/17", "overhaul")
    path = "/api/engine?fleet=north&engine=17"
    assert daemon.get(path).json["history"] == []
    daemon.send("north/17", [one | {"life": 2} for one in life(1)[:12]])
    daemon.command("north/17", "amend", cycle=2, void=True)
    assert [point["cycle"] for point in daemon.get(path).json["history"]] == [1, *range(3, 13)]
    assert daemon.get(path.replace("engine?", "sensors?")).json["cycles"] == [1, *range(3, 13)]
    earlier = daemon.get(f"{path}&life=1").json
    assert [point["cycle"] for point in earlier["history"]] == [*range(1, 10)]
    assert [(one["life"], one["newest"], one["outcome"]) for one in earlier["lives"]] == [
        (2, 12, None),
        (1, 9, "removed"),
    ]

    daemon.command("north/17", "retire")
    assert names(daemon) == []
    daemon.client.publish("rul/north/17/cycle", life(1)[12])
    daemon.client.wait_for("rul/north/17/alert/data_quality")
    assert names(daemon, show="blind") == names(daemon) == ["17"]


def test_the_export_keeps_names_text(daemon):
    text = daemon.get("/api/fleet.csv").body.decode("utf-8-sig")
    rows = {row["engine"]: row for row in csv.DictReader(io.StringIO(text))}
    assert set(rows) == {"worn", "young", MARKUP, f"'{FORMULA}", "Ångström", "garbled"}
    assert rows["Ångström"]["alerts"] == "low_rul warning (acknowledged)"
    assert rows["garbled"]["lower"] == ""
    published = daemon.client.payloads("rul/north/worn/prediction")[-1]
    assert float(rows["worn"]["lower"]) == published["lower"]


def test_metrics_count_what_happened_and_name_no_engine(daemon):
    def value(name, **labels):
        return sum(s.value for s in samples(daemon) if (s.name, s.labels) == (name, labels))

    wait_until(lambda: value("rulwatch_rejections_total", reason="wrong_length") == 3)
    assert value("rulwatch_cycles_total") > len(life())
    assert value("rulwatch_broker_connected") == 1
    assert value("rulwatch_open_alerts", kind="low_rul", severity="critical", state="raised") == 1
    labels = {label for sample in samples(daemon) for label in sample.labels}
    scorecards = {"fleet", "bundle", "fate", "finding", "outcome", "statistic"}
    assert labels - scorecards == {"reason", "le", "kind", "severity", "state"}


def test_the_documented_prometheus_rules_use_metrics_that_exist(daemon):
    used = set(re.findall(r"rulwatch_\w+", RULES.read_text()))
    assert used
    assert used <= {sample.name for sample in samples(daemon)}


def test_status_prints_the_same_overview(daemon, rulwatch):
    printed = json.loads(rulwatch("status", "--state", daemon.state, "--json").stdout)
    assert printed | {"now": None} == daemon.get("/api/fleet").json | {"now": None}

    table = rulwatch("status", "--state", daemon.state, "--limit", 5).stdout
    assert re.match(r"north/worn .* low_rul critical", table.splitlines()[1])
    assert f"north/{MARKUP}" in table
    assert re.search(rf"north/young .*{printed['cap']} or more .*warming_up", table)
    assert "1 more" in table
    assert "6, of which 1 critical, 1 warning and 1 with data problems" in table


def test_status_says_when_there_is_no_store(rulwatch):
    result = rulwatch("status", "--state", "nowhere", check=False)
    assert result.returncode == 1
    assert "there is no store in nowhere" in result.stderr
