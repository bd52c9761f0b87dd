"""The web page and its API, served by a process of their own."""
