"""What is sent, to whom and when. The clock and the sending process are stand-ins here."""

import json
import os
import random
from datetime import UTC, datetime
from typing import get_args

import pytest

from rulwatch_daemon import health
from rulwatch_daemon.admin.preview import preview
from rulwatch_daemon.admin.transfer import import_table
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.messages import AlertKind, Due
from rulwatch_daemon.outputs.notify import sender
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store.outbox import count_unsent
from tests.daemon.bench import as_table, life
from tests.daemon.notifying import CHAT, HOOK, HOUR, MAIL, Site


@pytest.fixture
def site(bench, monkeypatch, request) -> Site:
    return Site(bench, monkeypatch, status=getattr(request, "param", 500))


def test_it_says_which_engine_how_long_it_has_why_and_where_to_look(site, bench):
    site.start(MAIL, public_url="https://plant.example.org/rul")
    bench.send(life()[: bench.until_warning(life())])
    site.run()
    (alert,), (mail,) = bench.on("alert/low_rul"), site.to(MAIL)
    assert mail.title == f"Warning: north/17 may have only {int(alert['lower'])} cycles left"
    assert f"about {int(alert['rul'])} cycles" in mail.lines[0]
    assert f"Why: {alert['detail']}" in mail.lines
    assert mail.lines[-1].endswith("rulwatch ack north/17 --kind low_rul --revision 1")
    assert mail.link == "https://plant.example.org/rul/#fleet=north&engine=17"
    assert json.loads(mail.alert) == alert
    assert site.unsent() == 0


def test_it_gives_the_dates_that_are_known_and_invents_no_time_left(site):
    site.start(MAIL, http="off")
    due = Due(earliest=datetime(2031, 3, 4, 5, 6, tzinfo=UTC))
    site.raise_("north/1", rul=20.9, lower=1.9, cycle=7, due=due)
    site.raise_("north/2", kind="anomaly")
    site.run()
    dated, anomaly = site.to(MAIL)
    assert dated.lines[:2] == [
        "Time left at cycle 7: about 20 cycles, and perhaps only 1 cycle",
        "Due at its recent pace: earliest 2031-03-04 05:06 UTC",
    ]
    assert "unknown" in anomaly.lines[0]
    assert (anomaly.link, anomaly.lines[-1]) == (None, "For more: rulwatch history north/2")


@pytest.mark.parametrize("kind", get_args(AlertKind))
def test_each_kind_has_its_words_and_only_low_rul_vouches_for_the_time_left(site, bench, kind):
    site.start(MAIL)
    bench.send(life()[:20])
    site.raise_("north/17", kind=kind)
    site.run()
    (mail,) = site.to(MAIL)
    assert mail.title != f"Warning: north/17 {kind}"
    assert mail.lines[0].startswith("Why" if kind == "scorecard" else "Time left at cycle 20")
    assert mail.lines[0].endswith("cycles") == (kind == "low_rul")


def test_once_the_bundle_is_unloaded_the_figures_of_an_open_alert_are_called_old(site, bench):
    bench.send(life()[:-5])
    bench.reload(bundle="none")
    site.start(MAIL)
    site.run()
    (mail,) = site.to(MAIL)
    assert mail.title == "Critical: north/17 is nearing the end of its life"
    assert "may be far worse" in mail.lines[0]


def test_the_last_figure_of_a_silent_engine_is_called_old(site, bench):
    site.start(MAIL)
    bench.send(life()[:20])
    bench.tend(days=8)
    site.run()
    (mail,) = site.to(MAIL)
    assert mail.title == "Warning: north/17 has stopped reporting"
    assert "at cycle 20" in mail.lines[0]
    assert "may be far worse" in mail.lines[0]


@pytest.mark.parametrize(
    ("filters", "engines"),
    [
        ({}, "abcc"),
        ({"fleets": ["south"]}, "b"),
        ({"kinds": "silent"}, "cc"),
        ({"severities": ["critical"]}, "a"),
        ({"states": ["raised"], "fleets": ["north", "replay-1"]}, "ac"),
    ],
)
def test_filters_choose_among_real_alerts_and_replays_never_notify(site, filters, engines):
    site.start({"url": HOOK} | filters)
    site.raise_("north/a", "replay-1/r", severity="critical")
    site.raise_("south/b")
    site.raise_("north/c", kind="silent")
    site.clear("north/c")
    site.run()
    assert "".join(site.engines(HOOK)) == engines
    assert site.unsent() == 0


def test_a_flood_is_one_digest_with_the_worst_first_and_a_webhook_gets_each_alert(site):
    site.start(MAIL, HOOK)
    for wave in range(5):
        site.raise_(*(f"north/{wave}-{n}" for n in range(100)), rul=40, lower=25 - wave)
        site.run(1)
    site.raise_("north/0-7", severity="critical", rul=9, lower=3)
    site.run()
    (digest,) = site.to(MAIL)
    assert digest.title == "rulwatch main: 500 alerts (1 critical, 499 warning)"
    assert digest.lines[0] == "Critical: north/0-7 may have only 3 cycles left"
    assert "north/4-0 " in digest.lines[1]
    assert len(digest.lines) + digest.more == 500
    assert len(site.to(HOOK)) == 501
    assert site.unsent() == 0


def test_a_digest_waits_until_a_new_threshold_has_judged_every_engine(site, bench):
    for n in range(7):
        bench.send(life()[:100], engine=f"north/{n}")
    bench.restart(threshold=124)
    site.start(MAIL)
    with bench.monitor.transaction(bench.now, 0):
        bench.monitor.judge_stale(time_is_up=lambda: True)  # only the first
    site.run(20)
    bench.tend()
    site.run()
    assert [one.title for one in site.to(MAIL)] == ["rulwatch main: 7 alerts (7 warning)"]


@pytest.mark.parametrize("gap", [1, 5])
def test_an_endless_stream_comes_to_a_message_a_minute_and_none_waits_much_longer(site, gap):
    site.start(MAIL)
    for n in range(300 // gap):
        site.raise_(f"north/{n}")
        site.run(gap)
        assert site.unsent() <= 65 / gap
    assert 4 <= len(site.to(MAIL)) <= 10


def test_a_critical_alert_is_repeated_with_new_figures_until_it_is_acknowledged(site, bench):
    tables = MAIL, {"url": CHAT, "repeat_hours": 0}
    site.start(*tables)
    site.raise_("north/warned")
    site.raise_("replay-1/r", severity="critical")
    bench.send(life()[:-2])
    site.run(3.9 * HOUR, step=60)
    assert [one.event for one in site.to(MAIL)] == ["alert", "alert"]
    bench.send(life()[-2:])
    site.run(0.3 * HOUR, step=60)
    (reminder,) = site.to(MAIL)[2:]
    assert reminder.title.startswith("Still unacknowledged. Critical: north/17")
    assert f"at cycle {len(life())}:" in reminder.lines[0]

    site.start(*tables)  # a restart neither repeats it at once, nor puts it off
    site.run(3.7 * HOUR, step=60)
    assert len(site.to(MAIL)) == 3
    site.run(0.3 * HOUR, step=60)
    assert len(site.to(MAIL)) == 4

    bench.obey("ack", revision=1, by="Ada", note="booked")
    site.run(9 * HOUR, step=600)
    (acknowledged,) = site.to(MAIL)[4:]
    assert {"By: Ada", "Note: booked"} <= set(acknowledged.lines)
    assert [one.event for one in site.to(CHAT)] == ["alert"] * 3


def test_reminders_do_not_pile_up_in_an_outage_or_outlive_an_acknowledgement(site, bench):
    site.start(HOOK)
    site.raise_("north/17", severity="critical")
    site.run()
    site.refuses = lambda *_: True
    site.run(13 * HOUR, step=600)
    assert site.unsent() == 1
    bench.obey("ack", revision=1)
    site.refuses = lambda *_: False
    site.run(HOUR, step=60)
    assert [one.event for one in site.to(HOOK)] == ["alert", "alert"]


def test_a_dead_destination_holds_up_no_other_and_makes_the_daemon_unhealthy(site, bench):
    site.refuses = lambda url, _: url == HOOK
    site.start({"url": HOOK, "name": "orders"}, MAIL)
    site.raise_("north/1", severity="critical")
    site.run(280, step=2)
    assert (site.engines(MAIL), health.problems()) == (["1"], ())
    assert count_unsent(bench.store) == 1  # for the broker alone
    site.run(HOUR, step=10)
    (problem,) = health.problems()
    assert "notify.0 (orders): it answered HTTP 500" in problem
    assert f"Why: {problem}" in site.to(MAIL)[1].lines
    assert site.tries < 20

    site.refuses = lambda *_: False
    site.run(700, step=10)
    assert (site.engines(HOOK), health.problems()) == (["1"], ())
    assert site.to(MAIL)[-1].title == "rulwatch main is healthy again"


def test_an_alert_that_is_always_refused_does_not_block_the_others(site):
    site.refuses = lambda _, one: "north/bad" in one.title
    site.start(HOOK)
    site.raise_("north/bad", "north/1")
    site.run(HOUR, step=20)
    site.raise_("north/2")
    site.run(65)
    assert site.engines(HOOK) == ["1", "2"]
    assert health.problems()
    assert site.unsent() == 1


@pytest.mark.parametrize("site", [404, 500], indirect=True)
def test_hundreds_of_refused_alerts_hold_up_no_other(site, monkeypatch):
    monkeypatch.setattr(sender, "AT_A_TIME", 20)
    site.refuses = lambda _, one: "north/unknown" in one.title
    site.start(HOOK)
    site.raise_(*(f"north/unknown-{n}" for n in range(200)), "north/1")
    site.run(20)
    assert site.engines(HOOK) == ["1"]
    site.run(HOUR, step=20)
    assert site.tries < 30
    assert site.unsent() == 200


@pytest.mark.parametrize("site", [409], indirect=True)
def test_a_revision_that_is_always_refused_gives_way_to_the_escalation(site, logs):
    site.refuses = lambda _, one: one.title.startswith("Warning")
    site.start(HOOK)
    site.raise_("north/1")
    site.run(HOUR, step=20)
    assert (site.unsent(), logs[-1]["alert"]) == (1, "north/1/1/low_rul/0")
    site.raise_("north/1", severity="critical")
    site.run(65)
    assert [json.loads(one.alert)["revision"] for one in site.to(HOOK)] == [2]
    assert (site.unsent(), health.problems()) == (0, ())
    assert sum("given up" in event["event"] for event in logs) == 1


@pytest.mark.parametrize("site", [404], indirect=True)
def test_a_webhook_that_refuses_everything_for_a_while_misses_no_revision(site):
    site.refuses = lambda *_: True
    site.start(HOOK)
    for _ in range(2):
        site.raise_("north/1")
        site.clear("north/1")
    site.run(2 * HOUR, step=60)
    site.refuses = lambda *_: False
    site.run(700, step=10)
    assert [json.loads(one.alert)["revision"] for one in site.to(HOOK)] == [1, 2, 3, 4]


def test_people_hear_of_a_long_outage_and_of_its_end_even_after_a_restart(site):
    site.start(MAIL, HOOK, {"url": CHAT, "health": False})
    site.problems = ["the broker is not connected"]
    site.run(500, step=10)
    site.problems = []
    site.run(200, step=10)
    assert not site.sent
    for _ in range(31):  # a connection that keeps dropping is one outage
        for site.problems in ([], ["the broker is not connected"]):
            site.run(10, step=10)
    assert [one.title for _, one in site.sent] == ["rulwatch main cannot be relied on"]
    site.run(4.1 * HOUR, step=60)
    assert len(site.sent) == 2
    site.problems = []
    site.start(MAIL, HOOK)
    site.run(200, step=10)
    assert [one.title for _, one in site.sent[2:]] == ["rulwatch main is healthy again"]


@pytest.mark.parametrize("apply", [Site.reload, Site.start])
def test_unsent_alerts_survive_reordering_and_follow_a_corrected_url(site, apply):
    typo = HOOK + "/typo"
    site.refuses = lambda url, _: url == typo
    site.start(typo, HOOK + "/other")
    site.raise_("north/1", "south/2")
    site.clear("north/1")
    site.run()
    apply(site, HOOK + "/other", typo)
    site.run()
    apply(site, HOOK + "/other", {"url": HOOK, "fleets": ["north"]})
    site.run()
    assert site.engines(HOOK + "/other") == ["1", "2", "1"]
    assert [json.loads(one.alert)["state"] for one in site.to(HOOK)] == ["raised", "cleared"]
    assert site.unsent() == 0


def test_removing_a_destination_drops_its_alerts_with_a_warning(site, logs):
    site.refuses = lambda *_: True
    site.start(HOOK)
    site.raise_("north/1")
    site.run(400, step=10)
    assert health.problems()
    site.reload()
    site.run()
    site.raise_("north/2")
    assert (site.unsent(), health.problems()) == (0, ())
    assert [event["alerts"] for event in logs if "was removed" in event["event"]] == [1]


def test_a_new_destination_hears_once_of_the_alerts_that_nobody_has_acknowledged(site, bench):
    site.raise_("north/17", "north/open", "north/over", severity="critical")
    bench.obey("ack", revision=1)
    site.clear("north/over")
    bench.now += 9 * HOUR
    for _ in range(2):
        site.start(MAIL, MAIL)
        site.run(300, step=5)
    assert site.engines(MAIL) == ["open"]


def test_a_bad_reload_changes_nothing_and_a_new_secret_in_a_file_repeats_nothing(site, tmp_path):
    file = tmp_path / "url"
    file.write_text(f"{MAIL}\n")
    site.start({"url_file": file})
    with pytest.raises(SettingsError, match=r"notify\.1: cannot read"):
        site.reload(CHAT, {"url_file": tmp_path / "nowhere"})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SettingsError, match="it is a pipe"):
        site.reload({"url_file": tmp_path / "pipe"})
    site.raise_("north/1")
    site.run()
    file.write_text(MAIL + "/new")
    site.reload({"url_file": file})
    site.raise_("north/2")
    site.run()
    assert (site.engines(MAIL), site.engines(MAIL + "/new"), site.to(CHAT)) == (["1"], ["2"], [])


def test_preview_tells_nobody_and_an_import_tells_only_where_an_engine_stands(site, bench):
    site.start(MAIL)
    bench.send(life()[:100])
    assert preview(Policy.load(Settings(**bench.settings, threshold=124))).changes
    site.run()
    assert not site.sent
    import_table(bench.store, bench.policy, as_table(life(), "old"), "north")
    bench.restart()
    site.start(MAIL)
    site.run()
    assert [one.title.split(" may")[0] for one in site.to(MAIL)] == ["Critical: north/old"]


@pytest.mark.parametrize("seed", range(3))
def test_each_revision_arrives_in_order_whatever_fails_dies_or_is_reordered(site, bench, seed):
    rng, tables = random.Random(seed), [HOOK, HOOK + "/2"]
    site.refuses = lambda *_: rng.random() < 0.4
    site.start(*tables)
    for _ in range(120):
        name = f"north/{rng.randrange(4)}"
        if (dice := rng.random()) < 0.04:
            rng.shuffle(tables)
            rng.choice([site.start, site.reload])(*tables)
        elif dice < 0.3:
            site.clear(name)
        else:
            site.raise_(name, severity=rng.choice(["warning", "critical"]))
        site.run(rng.randrange(4))
    site.refuses = lambda *_: False
    site.run(700, step=10)
    for url in tables:
        arrived = [json.loads(alert) for alert in dict.fromkeys(one.alert for one in site.to(url))]
        for engine in "0123":
            revisions = [alert["revision"] for alert in arrived if alert["engine"] == engine]
            count = len(bench.history("alert", f"north/{engine}"))
            assert count > 5
            assert revisions == list(range(1, count + 1))
