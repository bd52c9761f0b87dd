"""Remaining useful life with intervals that can be trusted."""
