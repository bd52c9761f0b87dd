"""Chooses between CPU and GPU, and imports torch only if a GPU is wanted."""

import logging
from collections.abc import Callable
from importlib.util import find_spec
from typing import TypeVar

from rulwatch_models.errors import RulwatchError

Started = TypeVar("Started")


def start_on(asked: str, start: Callable[[str], Started]) -> tuple[str, Started]:
    """Turn `cpu`, `cuda` or `auto` into `cpu` or `cuda`, and return what `start` gives there.

    `start` should do some real work. torch can see a GPU that it has no kernels or no memory for,
    and says so only then, with a RuntimeError.
    """
    if asked not in ("cpu", "cuda", "auto"):
        raise RulwatchError(f"unknown device {asked!r}: choose cpu, cuda or auto")
    if asked != "cpu":
        if (obstacle := _obstacle_to_cuda()) is None:
            try:
                return "cuda", start("cuda")
            except RuntimeError as error:
                obstacle = f"a trial batch failed on the GPU ({str(error).splitlines()[0]})"
        if asked == "cuda":
            raise RulwatchError(f"cannot use device cuda: {obstacle}; or choose device cpu")
        logging.getLogger(__name__).warning("using the CPU, as %s", obstacle)
    return "cpu", start("cpu")


def _obstacle_to_cuda() -> str | None:
    if find_spec("torch") is None:
        return "torch is not installed; run pip install '.[gpu]' in rulwatch's source folder"
    import torch

    if not torch.cuda.is_available():
        return "torch sees no GPU; check the driver, and that torch is a CUDA build"
    return None
