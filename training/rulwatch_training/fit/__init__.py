"""Fitting the networks, and exporting them for serving."""
