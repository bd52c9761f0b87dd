"""A digest of the last message that was committed under each MQTT packet id."""

from rulwatch_daemon.store.database import Store


def last_digest(store: Store, packet_id: int) -> bytes | None:
    return store.value("SELECT digest FROM packets WHERE id = ?", packet_id) or None


def remember_digests(store: Store, digests: dict[int, bytes]) -> None:
    store.executemany("REPLACE INTO packets VALUES (?, ?)", digests.items())
