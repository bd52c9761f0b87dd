"""Watching without predicting RUL: how far an engine is from its own normal, and the fleet's."""
