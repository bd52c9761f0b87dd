"""Scoring a bundle on engines whose fate is known, or known up to their last cycle."""
