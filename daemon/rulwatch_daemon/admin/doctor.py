"""Checks all that a daemon depends on, without disturbing one that runs."""

import os
import shutil
from contextlib import suppress

from rulwatch_daemon.admin.broker_checks import try_broker
from rulwatch_daemon.admin.recovery import check_nothing_lost, check_sound
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.mqtt.topics import BROKER_VERSION
from rulwatch_daemon.mqtt.traits import is_mosquitto
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.store.files import FILE_NAME, check_sqlite, read_store
from rulwatch_daemon.store.outbox import count_unsent, published_names
from rulwatch_daemon.store.quarantine import count_held
from rulwatch_daemon.web.config import WebConfig

MIN_FREE_BYTES = 100 * 10**6


def check_configuration(settings: Settings) -> str:
    if settings.http != "off":
        WebConfig.of(settings)  # refuses a page that would be open to other machines
    reads = f"daemon {settings.name} reads {', '.join(settings.topics.input_filters())}"
    return "; warning: ".join([reads, *settings.without_effect])


def check_bundle(settings: Settings) -> str:
    policy = Policy.load(settings)
    if (settings.state / FILE_NAME).exists():
        # A store that cannot be read is for the next check to report.
        with suppress(StoreError), read_store(settings.state) as store:
            policy.check_intended(store)
    return policy.describe()


def check_store(settings: Settings) -> str:
    check_sqlite()
    state = settings.state.absolute()
    nearest = next(path for path in (state / FILE_NAME, state, *state.parents) if path.exists())
    if not os.access(nearest, os.W_OK) or (nearest.is_file() and nearest != state / FILE_NAME):
        raise StoreError(f"cannot write in {nearest}; run as the daemon's user, or change `state`")
    free = shutil.disk_usage(nearest).free
    if free < MIN_FREE_BYTES:
        raise StoreError(f"only {free // 10**6} MB is free at {state}; make room")
    check_nothing_lost(settings)
    if nearest != state / FILE_NAME:
        return f"none yet in {state}, {free / 10**9:.1f} GB free"
    check_sound(nearest)
    with read_store(state) as store:
        return (
            f"{nearest}: {Engines(store).census().watched} engines, "
            f"{count_held(store)} cycles in quarantine, "
            f"{count_unsent(store)} messages to send, "
            f"{free / 10**9:.1f} GB free"
        )


def check_broker(settings: Settings) -> str:
    names = [settings.name, *settings.fleets]
    # A store that is missing or cannot be read is for another check to report.
    with suppress(StoreError), read_store(settings.state) as store:
        names += published_names(store)
    warnings = try_broker(settings, names)
    # Nothing can be tried on the cycle topic: a daemon may not write there, and would hear it.
    passed = (
        f"{settings.broker} takes the daemon's topics, retains messages and keeps sessions; "
        "only a gateway's first cycle can prove that the ACL lets the daemon read cycles"
    )
    if is_mosquitto(settings):
        queue = "Mosquitto drops messages past max_queued_messages, 1,000 unless you raise it"
    else:
        queue = f"a full queue goes unnoticed, except on a Mosquitto whose {BROKER_VERSION} is read"
    return "\n        warning: ".join([f"{passed}\n        note: {queue}", *warnings])


CHECKS = {
    "configuration": check_configuration,
    "bundle": check_bundle,
    "store": check_store,
    "broker": check_broker,
}
