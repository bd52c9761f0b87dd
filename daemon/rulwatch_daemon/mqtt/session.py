"""Says so when the broker has not kept the daemon's session, or will not keep it for long.

The session is where cycles wait while the daemon is away. Gateways see success either way.
"""

import time

import structlog

from rulwatch_daemon import health, metrics
from rulwatch_daemon.mqtt.link import Link
from rulwatch_daemon.store import Store

# All in seconds.
TOO_SHORT = 300  # a session that expires sooner may not outlast a restart by the watchdog
LOSS_SHOWN = 900  # for how long a lost session makes the daemon unhealthy, so that someone notices

log = structlog.get_logger()


def expiry_warning(link: Link) -> str | None:
    if link.session_expiry is None:
        return None
    return (
        f"the broker keeps cycles for only {link.session_expiry} s while the daemon is away; "
        "raise its limit on session expiry"
    )


def is_too_short(link: Link) -> bool:
    return link.session_expiry is not None and link.session_expiry < TOO_SHORT


class SessionWatch:
    def __init__(self) -> None:
        self._shown_until: float | None = None

    def subscribed(self, store: Store, link: Link) -> None:
        """Call this once on each connection, when its subscriptions are confirmed."""
        if warning := expiry_warning(link):
            log.warning("short session", reason=warning)
        health.report("session expiry", warning if is_too_short(link) else None)
        identity = [link.url, link.client_id]
        if store.recall("session") != identity:
            with store.transaction():
                store.remember("session", identity)

    def connected(self, store: Store, link: Link) -> None:
        if link.session_present or store.recall("session") != [link.url, link.client_id]:
            return
        until = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        problem = (
            "the broker lost the daemon's session, and with it any cycles sent while the daemon "
            f"was away, until {until}; have the gateways send those again, and make the broker "
            "keep sessions"
        )
        log.error("session lost", reason=problem)
        metrics.SESSIONS_LOST.inc()
        health.report("session", problem)
        self._shown_until = time.monotonic() + LOSS_SHOWN

    def keep_time(self) -> None:
        if self._shown_until and time.monotonic() > self._shown_until:
            self._shown_until = None
            health.report("session", None)
