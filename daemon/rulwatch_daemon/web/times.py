"""The store keeps Unix times, and the API gives them to the second, in UTC."""

from datetime import UTC, datetime


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
