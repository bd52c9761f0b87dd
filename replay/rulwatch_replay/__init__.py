"""Streams recorded or simulated engines at a daemon, and checks what comes back."""
