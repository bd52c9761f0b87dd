"""From an engine's readings to what the networks read. Training and serving share all of it."""
