"""Decoded input and the time go in; predictions, alerts and their record come out."""
