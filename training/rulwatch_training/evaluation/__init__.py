"""Scoring a bundle on engines whose fate is known."""
