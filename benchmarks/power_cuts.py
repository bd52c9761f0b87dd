"""Installs the service in an emulated machine, and cuts its power while cycles stream in.

    sudo .venv/bin/python -m benchmarks.power_cuts FOLDER

It needs Mosquitto, debootstrap, qemu-system-x86 and socat. FOLDER keeps Debian for the next run.

The broker is outside the machine, and never sends again what was acknowledged. So a cycle that was
acknowledged and then lost would be absent from the store at the end.
"""

import json
import random
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import rulwatch
from benchmarks import load
from benchmarks.machine import HOST, PATIENCE, PIP, Machine, build_disk
from rulwatch_replay import simulate
from rulwatch_replay.ledger import BOUNDS
from rulwatch_replay.mosquitto import Mosquitto
from tests.broker import Subscriber, wait_until
from tests.daemon.inboxes import WebServer

CONFIG = "/etc/rulwatch/rulwatch.toml"
DROP_INS = "/etc/systemd/system/rulwatch.service.d"
CREDENTIALS = "/run/credentials/rulwatch.service"
MQTT, WEBHOOK = 1883, 8080  # ports, as the machine sees them
AS_SERVICE = "runuser -u rulwatch -- rulwatch"
BURST = 25  # cycles sent together
TOLERANCE = 0.05  # cycles; the rounding of a prediction may depend on its batch

Checks = Iterator[tuple[str, bool]]


class Site:
    def __init__(self, machine: Machine, planner: Subscriber, webhook: WebServer) -> None:
        self.machine, self.planner, self.webhook = machine, planner, webhook

    def predictions(self) -> dict[tuple[str, int], dict]:
        return {(p["engine"], p["cycle"]): p for p in self.planner.payloads("rul/+/+/prediction")}

    def wait_for_predictions(self, count: int) -> None:
        wait_until(lambda: len(self.predictions()) >= count, f"{count} predictions", PATIENCE)

    def notified(self) -> set[str]:
        alerts = (post["alert"] for post in self.webhook.posts)
        return {alert["engine"] for alert in alerts if alert["kind"] == "low_rul"}

    def service(self, name: str) -> str:
        return self.machine.run(f"systemctl show --value --property {name} rulwatch")

    def wait_until_online(self, restarts: int = 0) -> None:
        def online() -> bool:
            time.sleep(2)
            return self.service("NRestarts") == str(restarts) and (
                self.service("StatusText") == "online"
            )

        wait_until(online, "the service to come online", PATIENCE)

    def is_healthy(self) -> bool:
        ask = "curl --silent --retry 60 --retry-delay 2 --retry-all-errors --fail-with-body"
        return json.loads(
            self.machine.run(f"{ask} -o /run/ok 127.0.0.1:8750/healthz; cat /run/ok")
        )["ok"]


def install(site: Site) -> Checks:
    run = site.machine.run
    run(f"{PIP} /source/systemd/install.sh")
    run(f"sed -i 's/^#bundle.*/bundle = \"lite\"/; s/127.0.0.1:1883/{HOST}/' {CONFIG}")
    run(f"mkdir -p /etc/credstore {DROP_INS}; echo json://{HOST}:{WEBHOOK} > /etc/credstore/hook")
    run(f"printf '[Service]\\nLoadCredential=hook:/etc/credstore/hook\\n' > {DROP_INS}/hook.conf")
    run(f"{AS_SERVICE} doctor --config {CONFIG}")
    run(f"printf '[[notify]]\\nurl_file = \"{CREDENTIALS}/hook\"\\n' >> {CONFIG}")
    run("systemctl daemon-reload && systemctl enable --now rulwatch && sync")
    site.wait_until_online()
    yield "installs, starts and is healthy", site.is_healthy()

    pid = site.service("MainPID")
    run("systemctl reload rulwatch")
    run("until journalctl -u rulwatch | grep -q reloaded; do sleep 1; done")
    yield "reloads in the same process", site.service("MainPID") == pid
    for restarts, (signal, result) in enumerate([("KILL", "signal"), ("STOP", "watchdog")], 1):
        run(f"kill -{signal} {site.service('MainPID')}")
        site.wait_until_online(restarts)
        yield f"restarts after SIG{signal}", f"result '{result}'" in run("journalctl -u rulwatch")


def stream_through_cuts(site: Site, cuts: int, seed: int) -> Checks:
    machine, dice = site.machine, random.Random(seed)
    fleet = simulate.turbofans(cuts + 2, seed=seed)
    cycles, sent, at_work, forgotten = load.messages(fleet, "north"), 0, 0, 0
    for cut in range(1, cuts + 1):
        site.wait_for_predictions(sent)
        mark = len(cycles) * cut // (cuts + 1)
        while sent < mark:
            # Each burst follows the one before by half, so the daemon always has work in hand.
            site.wait_for_predictions(sent - BURST // 2)
            for topic, payload in cycles[sent : sent + BURST]:
                site.planner.publish(topic, payload)
            sent += BURST
        machine.run(f"echo written > /unsynced-{cut}")
        time.sleep(dice.uniform(0, 0.1))
        machine.cut_power()
        at_work += len(site.predictions()) < sent
        machine.boot()
        forgotten += "written" not in machine.run(f"cat /unsynced-{cut}; true")
        site.wait_until_online()
    for topic, payload in cycles[sent:]:
        site.planner.publish(topic, payload)
    site.wait_for_predictions(len(cycles))

    yield f"{at_work} of {cuts} cuts came with cycles unanswered", at_work > 0
    yield f"{forgotten} of {cuts} cuts lost a file that was not synced", forgotten > 0
    stored = int(machine.run(f"{AS_SERVICE} export --config {CONFIG} | tail -n +2 | wc -l"))
    yield f"{stored:,} of {len(cycles):,} cycles are in the store", stored == len(cycles)
    expected, published = rulwatch.load("lite").predict(fleet.to_frame()), site.predictions()
    gap = max(
        abs(published[row["engine"], row["cycle"]][bound] - row[bound])
        for row in expected.to_dict("records")
        for bound in BOUNDS
    )
    yield f"predictions are within {gap:.2f} of `predict`", gap <= TOLERANCE
    alerted = {alert["engine"] for alert in site.planner.payloads("rul/+/+/alert/low_rul")}
    yield f"{len(alerted)} engines were alerted", alerted == set(fleet.names)
    with suppress(AssertionError):
        wait_until(lambda: site.notified() == alerted, seconds=PATIENCE)
    yield "each was posted to a webhook whose URL is a credential", site.notified() == alerted
    yield "is healthy, with no loss on record", site.is_healthy()


def back_up_and_lose(site: Site) -> Checks:
    run = site.machine.run
    yield (
        "the backup timer runs",
        run("systemctl is-active rulwatch-backup.timer; true") == "active",
    )
    run("systemctl start rulwatch-backup")
    backup = run("ls /var/lib/rulwatch-backups/*.db")
    run("systemctl stop rulwatch; rm /var/lib/rulwatch/*; systemctl start rulwatch")
    run("until journalctl -b -u rulwatch | grep -q 'has had a loss'; do sleep 2; done")
    yield "an emptied state folder makes it unhealthy", site.service("StatusText") != "online"
    run(f"systemctl stop rulwatch; {AS_SERVICE} restore {backup} --config {CONFIG}")
    run("systemctl start rulwatch")
    site.wait_until_online()
    yield "restoring the timer's backup makes it healthy", site.is_healthy()


def main(folder: Path, cuts: int = 10, seed: int = 0) -> None:
    """Exit non-zero if any check fails."""
    folder, failed = folder.resolve(), False
    build_disk(folder)
    with (
        TemporaryDirectory() as name,
        Mosquitto(Path(name), ["max_queued_messages 100000"]) as broker,
        closing(Subscriber(broker, "rul/#")) as planner,
        closing(WebServer()) as webhook,
        Machine(folder, {MQTT: f"127.0.0.1:{broker.port}", WEBHOOK: webhook.address}) as machine,
    ):
        site = Site(machine, planner, webhook)
        for checks in (
            install(site),
            stream_through_cuts(site, cuts, seed),
            back_up_and_lose(site),
        ):
            for what, passed in checks:
                print("ok    " if passed else "FAILED", what, flush=True)
                failed |= not passed
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)
