"""Says how to install an optional part, instead of failing to import it."""

import shlex
import sys
from importlib.util import find_spec

from rulwatch_models.errors import RulwatchError


def require(extra: str, *modules: str, what: str = "this") -> None:
    """Stop unless every one of `modules`, which come with `extra`, is installed."""
    for module in modules:
        if find_spec(module) is None:
            # A plain `pip` would miss an environment that is not active, such as the service's.
            command = shlex.join([sys.executable, "-m", "pip", "install", f".[{extra}]"])
            raise RulwatchError(f"{what} needs {module}: run {command} in rulwatch's source folder")
