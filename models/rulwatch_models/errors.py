"""The mistakes a user can make. Each message names the cause and the remedy, in one line."""


class RulwatchError(Exception):
    """Something the user can put right. The command prints it without a traceback."""


class DataError(RulwatchError):
    """A table or cycle cannot be read, or is not fit for what was asked of it."""


class BundleError(RulwatchError):
    """A bundle is missing, damaged, foreign or too new, or cannot do what was asked of it."""
