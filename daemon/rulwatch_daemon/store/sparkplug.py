"""What Sparkplug's edge nodes and devices have said, which their later messages leave out."""

from rulwatch_daemon.store.database import Store


def load(store: Store, node: str, device: str) -> str | None:
    query = "SELECT state FROM sparkplug WHERE node = ? AND device = ?"
    state: str | None = store.value(query, node, device)
    return state


def save(store: Store, node: str, device: str, state: str) -> None:
    store.execute("REPLACE INTO sparkplug VALUES (?, ?, ?)", (node, device, state))


def forget(store: Store, node: str, device: str | None = None) -> None:
    """Forget one device, or else the node with all its devices."""
    delete = "DELETE FROM sparkplug WHERE node = ? AND device = coalesce(?, device)"
    store.execute(delete, (node, device))


def forget_all(store: Store) -> None:
    store.execute("DELETE FROM sparkplug")
