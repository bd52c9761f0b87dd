"""What can go wrong around the daemon. Each message names the cause and the remedy."""

from pydantic import ValidationError

from rulwatch_models.errors import RulwatchError


class SettingsError(RulwatchError):
    """A flag, variable or configuration file is wrong."""


class StoreError(RulwatchError):
    """The store is missing, in use, damaged, too new or cannot be written."""


class DamageError(StoreError):
    """Part of the store cannot be read, and waiting will not help."""


class InUseError(StoreError):
    """Another process is the store's writer."""


class TooNewError(StoreError):
    """A later release has written the store."""


class MovedError(StoreError):
    """Something else has deleted, replaced or overwritten the files of an open store."""


class BrokerError(RulwatchError):
    """The broker cannot be reached, or turns us away."""


class CommandError(RulwatchError):
    """A command about an engine cannot be obeyed. Nothing was changed."""


def first_problem(error: ValidationError) -> str:
    """One short line that names the field, and never its value, which may be a secret."""
    problem = error.errors(include_input=False, include_url=False)[0]
    field = ".".join(map(str, problem["loc"]))[:80]
    text = problem["msg"].removeprefix("Value error, ")[:200]
    if problem["type"] == "extra_forbidden":
        text = "unknown key"
    return f"{field}: {text}" if field else text
