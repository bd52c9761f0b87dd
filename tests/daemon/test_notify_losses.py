"""Notifications while the store is full, unreadable, damaged, deleted or replaced."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from rulwatch_daemon import health
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.store import FILE_NAME
from rulwatch_daemon.store.files import wal_of
from tests.daemon.bench import life
from tests.daemon.inboxes import WebServer
from tests.daemon.notifying import CHAT, HOOK, MAIL, Site


@pytest.fixture
def site(bench, monkeypatch) -> Site:
    return Site(bench, monkeypatch)


def test_sending_goes_on_while_the_store_cannot_be_written_and_repeats_nothing(site, bench):
    site.start(MAIL)
    site.raise_("north/1")
    site.problems = ["the store cannot be written"]
    bench.store.execute("PRAGMA query_only = ON")
    with pytest.raises(StoreError), bench.store.transaction():
        pass
    site.run(700, step=5)
    bench.store.execute("PRAGMA query_only = OFF")
    site.run()
    assert [one.event for one in site.to(MAIL)] == ["alert", "health"]
    assert site.unsent() == 0


def test_people_get_what_waits_and_hear_of_a_store_that_cannot_even_be_read(site, bench):
    site.start(MAIL)
    site.raise_("north/1")
    site.run(1)
    bench.store.connection.close()  # as while a repair finds no room
    site.problems = ["the store is damaged"]
    for _ in range(70):
        with pytest.raises(sqlite3.DatabaseError):
            site.run(10, step=10)
    assert [one.event for one in site.to(MAIL)] == ["alert", "health"]


def test_a_reload_that_cannot_read_the_store_keeps_the_old_destinations(site, bench):
    site.start(MAIL)
    bench.store.connection.close()
    with pytest.raises(sqlite3.DatabaseError):
        site.reload(CHAT, MAIL)
    bench.store.reopen()
    site.raise_("north/1")
    site.run()
    assert [url for url, _ in site.sent] == [MAIL]


def test_a_store_that_is_overwritten_with_an_older_one_loses_no_alert(site, bench, tmp_path):
    """The older store gives out the ids of alerts that were delivered, or that still wait."""
    store, path = bench.store, bench.settings["state"] / FILE_NAME
    site.refuses = lambda _, one: "north/waits" in one.title
    site.start(HOOK)
    store.copy_to(tmp_path / "older.db")
    site.raise_("north/delivered", "north/waits")
    store.execute("PRAGMA query_only = ON")
    site.run()
    store.connection.close()
    shutil.copyfile(tmp_path / "older.db", path)
    wal_of(path).unlink(missing_ok=True)
    store.open()
    site.raise_("north/2", "north/3", "north/4")
    site.notifier.reread_store()
    site.refuses = lambda *_: False
    site.run(100)
    assert sorted(site.engines(HOOK)) == ["2", "3", "4", "delivered", "waits"]
    assert site.unsent() == 0
    assert store.value("SELECT count(*) FROM outbox WHERE output = 'mqtt'") == 3


def test_an_alert_whose_row_a_repair_has_lost_is_posted_again(site, bench):
    site.start(MAIL)
    site.raise_("north/1")
    bench.store.execute("UPDATE outbox SET message = '{' WHERE output != 'mqtt'")
    assert bench.store.repair()
    site.start(MAIL)
    site.run()
    assert site.engines(MAIL) == ["1"]


def test_a_garbled_alert_that_no_repair_would_find_is_sent_as_it_now_stands(site, bench):
    site.start(MAIL)
    site.raise_("north/1")
    bench.store.execute("UPDATE outbox SET message = replace(message, 'raised', 'raisec')")
    site.run()
    assert (site.engines(MAIL), site.unsent()) == (["1"], 0)


def test_a_daemon_whose_store_and_url_file_are_deleted_goes_on_and_repeats_nothing(
    broker, subscribe, make_daemon, tmp_path, monkeypatch
):
    monkeypatch.setattr("rulwatch_daemon.outputs.notify.pace.QUIET", 0)
    with closing(WebServer()) as web:
        (file := tmp_path / "url").write_text(web.url)
        daemon = make_daemon(broker, notify=[{"url_file": file}])
        daemon.until_online(client := subscribe(broker))
        web.answering.clear()
        client.publish("rul/north/1/cycle", life())
        daemon.until(lambda: web.posts)
        file.unlink()
        shutil.rmtree(daemon.settings.state)
        daemon.until(lambda: "written them back" in "".join(health.problems()))
        web.answering.set()
        client.publish("rul/north/2/cycle", life())
        daemon.until(lambda: len(web.posts) >= 2 and not daemon.outbox("alert"))
        assert [post["alert"]["engine"] for post in web.posts] == ["1", "2"]
