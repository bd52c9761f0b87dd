"""Trains a bundle that only watches, from a history with too few failures. It needs no torch."""
