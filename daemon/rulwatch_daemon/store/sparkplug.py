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


def doubt(store: Store, node: str | None = None) -> None:
    """Note that births may have been missed: of one node and its devices, or else of all."""
    update = "UPDATE sparkplug SET state = json_set(state, '$.doubted', json('true'))"
    if node is None:
        store.execute(update)
    else:
        store.execute(f"{update} WHERE node = ?", (node,))
