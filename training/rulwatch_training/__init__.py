"""From run-to-failure tables to a calibrated bundle, and the proof of what it can do."""
