"""What tells a redelivery from a new message, and a message in order from one that skips ahead."""

from rulwatch_daemon.store.database import Store
from rulwatch_models.cycles.names import engine_name

PACKET_IDS = 65_535  # they count from 1 to this, and then start again


def last_digest(store: Store, packet_id: int) -> bytes | None:
    """Of the last message that was committed under this MQTT packet id."""
    return store.value("SELECT digest FROM packets WHERE id = ?", packet_id) or None


def remember_digests(store: Store, digests: dict[int, bytes]) -> None:
    store.write_many("REPLACE INTO packets VALUES {}", list(digests.items()))


def cycle_due(store: Store, fleet: str, name: str) -> int:
    """The number of the cycle that an engine should send next."""
    query = (
        "SELECT coalesce(newest + 1, first_cycle) FROM engines WHERE fleet = ? AND name IN (?, ?)"
    )
    return int(store.value(query, fleet, name, engine_name(name)) or 1)
