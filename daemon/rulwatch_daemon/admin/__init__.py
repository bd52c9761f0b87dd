"""What the commands that work on the store, or check a site, do."""
