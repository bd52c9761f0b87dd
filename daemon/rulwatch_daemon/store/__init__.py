"""The SQLite file that holds all the daemon knows, and every query on it. See schema.sql."""

from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.files import FILE_NAME, read_store
from rulwatch_daemon.store.writer import Writer, open_store

__all__ = ["FILE_NAME", "Store", "Writer", "open_store", "read_store"]
