"""From the bytes of a payload to what the core takes: cycles and commands."""
