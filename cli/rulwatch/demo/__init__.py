"""The demo: a private broker, the daemon as its own process, and a replay slow enough to watch."""
