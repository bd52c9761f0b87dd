"""Trained models on disk: the manifest, loading, and the two bundles that are shipped."""
