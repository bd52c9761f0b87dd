"""Sends alerts to mail, chat and webhooks. `notifier.py` is the way in.

Only `worker.py` imports Apprise, and it runs as a process of its own for each delivery.
"""
