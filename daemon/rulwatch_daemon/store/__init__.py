"""The SQLite file that holds all the daemon knows, and every query on it. See schema.sql."""

from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.files import FILE_NAME, open_store, read_store

__all__ = ["FILE_NAME", "Store", "open_store", "read_store"]
