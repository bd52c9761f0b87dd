"""Real deliveries to servers on loopback: failures, secrets, `doctor`, and a daemon that dies."""

import signal
import subprocess
import sys
from contextlib import closing

import pytest
from pydantic import SecretStr

from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.outputs.notify import attempt, notifier
from rulwatch_daemon.outputs.notify.notification import Notification
from rulwatch_daemon.service import Service
from rulwatch_daemon.settings import Settings, load_settings
from rulwatch_models.errors import RulwatchError
from rulwatch_replay.mosquitto import free_port
from tests.broker import DEADLINE, wait_until
from tests.daemon.bench import life
from tests.daemon.inboxes import SECRET, MailServer, WebServer

TEST = Notification("test", "info", "title", ["line"])


@pytest.fixture
def mail():
    with closing(MailServer()) as server:
        yield server


@pytest.fixture
def web():
    with closing(WebServer()) as server:
        yield server


@pytest.mark.parametrize(("status", "tries"), [(302, 1), (429, 1), (422, 2)])
def test_a_redirect_is_no_delivery_and_only_a_refusal_lets_the_next_be_tried(web, status, tries):
    web.status = status
    tried = attempt.Attempt(SecretStr(web.url), [TEST, TEST])
    tried.wait()
    assert (tried.answers, len(web.posts)) == ([f"it answered HTTP {status}"] * tries, tries)


def test_a_server_that_never_finishes_is_given_up(web, monkeypatch):
    monkeypatch.setattr(attempt, "TIMEOUT", 1)
    web.answering.clear()
    tried = attempt.Attempt(SecretStr(web.url), [TEST])
    assert tried.wait() == "it did not finish answering in 1 seconds"


@pytest.mark.parametrize("code", ["import signal; signal.pause()", "raise SystemExit(1)"])
def test_a_check_that_hangs_or_dies_stops_no_start_and_a_reload_checks_only_new_urls(
    bench, logs, monkeypatch, code
):
    monkeypatch.setattr(attempt, "_COMMAND", [sys.executable, "-c", code])
    monkeypatch.setattr(notifier, "CHECK_TIME", 0.3)
    tables = [{"url": "json://a.invalid"}, {"url": "json://b.invalid"}]
    notifier.Notifier(bench.store, Settings(notify=tables[:1])).configure(Settings(notify=tables))
    unchecked = [one["destination"] for one in logs if one["event"] == "a URL is used unchecked"]
    assert unchecked == ["notify.0", "notify.1"]


def test_doctor_sends_a_test_only_if_asked_and_explains_failures_without_the_url(
    cli, broker, mail, web, tmp_path
):
    config = tmp_path / "rulwatch.toml"

    def doctor(urls, *flags):
        tables = "".join(f'[[notify]]\nurl = "{url}"\n' for url in urls)
        config.write_text(f'broker = "{broker.url}"\nstate = "state"\nbundle = "lite"\n{tables}')
        result = cli("doctor", "--config", config, *flags)
        assert SECRET not in result.output
        return result.exit_code, [line for line in result.output.splitlines() if "notify." in line]

    status, (line,) = doctor([web.url])
    assert (status, web.posts) == (0, [])
    assert line.startswith("ok      notify.0: the URL is well formed")

    mail.answer = f"554 no mail for {SECRET}"
    dead = f"json://ada:{SECRET}@127.0.0.1:{free_port()}/{SECRET}"
    status, lines = doctor([web.url, mail.url, dead, f"nosuch://{SECRET}"], "--send-test")
    assert status == 1
    assert lines[0].startswith("ok      notify.0: it accepted a test")
    assert lines[1] == "FAILED  notify.1: the mail server answered 554"
    assert lines[2] == "FAILED  notify.2: the connection was refused"
    assert lines[3].startswith("FAILED  notify.3: Apprise does not accept its URL")
    assert [(post["event"], post["alert"]) for post in web.posts] == [("test", None)]


@pytest.mark.parametrize("line", ['"{}" = true', 'url_file = "{}"', 'url = ["{}"]', "url = {}"])
def test_a_url_in_the_wrong_place_is_not_quoted_in_the_error(line, tmp_path):
    config = tmp_path / "rulwatch.toml"
    config.write_text("[[notify]]\n" + line.format(f"json://{SECRET}@a.invalid"))
    with pytest.raises(SettingsError) as error:
        load_settings(config)
    assert SECRET not in str(error.value)


def test_without_apprise_a_start_a_reload_and_doctor_refuse_a_destination(
    broker, make_daemon, cli, logs, web, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "apprise", None)
    remedy, tables = f"{sys.executable} -m pip install '.[notify]'", [{"url": web.url}]
    daemon = make_daemon(broker)  # it has no destination, and so no need of Apprise
    daemon.service.reload(lambda: Settings(bundle="lite", notify=tables))
    assert logs[-1]["event"].startswith("reload failed")
    assert remedy in logs[-1]["reason"]
    with pytest.raises(RulwatchError) as error:
        Service(daemon.store, Policy.load(Settings(bundle="lite", notify=tables)))
    assert remedy in str(error.value)

    config = tmp_path / "rulwatch.toml"
    config.write_text(f'state = "other"\nbundle = "lite"\n[[notify]]\nurl = "{web.url}"\n')
    result = cli("doctor", "--config", config, "--broker", broker.url)
    assert result.exit_code == 1
    assert f"FAILED  notify.0: [[notify]] needs apprise: run {remedy}" in result.output


def test_the_daemon_and_the_command_never_import_apprise():
    code = "import sys, rulwatch.main, rulwatch_daemon.service; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_alerts_arrive_through_a_hung_webhook_a_kill_and_a_lost_broker(
    broker, subscribe, rulwatch, mail, web, tmp_path
):
    config, log = tmp_path / "rulwatch.toml", tmp_path / "rulwatch.log"
    (tmp_path / "mail-url").write_text(mail.url + "\n")
    others = 'state = "state"\nbundle = "lite"\nhttp = "off"\n'
    tables = f'[[notify]]\nurl = "{web.url}?rto=600"\n[[notify]]\nurl_file = "mail-url"\n'
    config.write_text(f'broker = "{broker.url}"\n{others}{tables}')
    client = subscribe(broker)
    web.answering.clear()
    daemon = rulwatch.start("run", "--config", config)
    client.wait_for("rul/daemon/main/status", state="online")
    client.publish("rul/north/17/cycle", life()[:-1])
    wait_until(lambda: web.posts and mail.mails)
    assert mail.mails[0]["Subject"].startswith("Critical: north/17 may have only")
    client.publish("rul/north/17/cycle", life()[-1])  # the webhook holds up no monitoring
    client.wait_for("rul/north/17/prediction", cycle=len(life()))
    daemon.kill()
    daemon.wait()

    # The webhook never confirmed the alert, so it comes again, although now there is no broker.
    config.write_text(f'broker = "mqtt://127.0.0.1:{free_port()}"\n{others}{tables}')
    daemon = rulwatch.start("run", "--config", config)
    wait_until(lambda: len(web.posts) == 2)
    (published,) = client.payloads("rul/north/17/alert/low_rul")[:1]
    assert [post["alert"] for post in web.posts] == [published, published]

    config.write_text(config.read_text().replace("json://", "nosuch://"))
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: "notify.0: Apprise does not accept" in log.read_text())
    daemon.terminate()  # while the webhook still hangs
    assert daemon.wait(DEADLINE) == 0
    assert "a notification failed" not in log.read_text()  # it did not wait for a timeout
    for file in (log, *(tmp_path / "state").iterdir()):
        assert SECRET.encode() not in file.read_bytes()
