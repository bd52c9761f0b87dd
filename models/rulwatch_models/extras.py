"""Says how to install an optional part, instead of failing to import it."""

from importlib.util import find_spec

from rulwatch_models.errors import RulwatchError


def require(extra: str, *modules: str) -> None:
    """Stop unless every one of `modules`, which come with `extra`, is installed."""
    for module in modules:
        if find_spec(module) is None:
            raise RulwatchError(
                f"this needs {module}: run pip install '.[{extra}]' in rulwatch's source folder"
            )
