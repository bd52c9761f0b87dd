"""Chooses between CPU and GPU, and imports torch only if a GPU is wanted."""

import logging
from importlib.util import find_spec

from rulwatch_models.errors import RulwatchError


def choose_device(asked: str) -> str:
    """Turn `cpu`, `cuda` or `auto` into `cpu` or `cuda`."""
    if asked not in ("cpu", "cuda", "auto"):
        raise RulwatchError(f"unknown device {asked!r}: choose cpu, cuda or auto")
    if asked == "cpu":
        return "cpu"
    obstacle = _obstacle_to_cuda()
    if obstacle is None:
        return "cuda"
    if asked == "cuda":
        raise RulwatchError(f"cannot use device cuda: {obstacle}; or choose device cpu")
    logging.getLogger(__name__).warning("using the CPU, as %s", obstacle)
    return "cpu"


def _obstacle_to_cuda() -> str | None:
    if find_spec("torch") is None:
        return "torch is not installed; run pip install '.[gpu]' in rulwatch's source folder"
    import torch

    if not torch.cuda.is_available():
        return "torch sees no GPU; check the driver, and that torch is a CUDA build"
    return None
