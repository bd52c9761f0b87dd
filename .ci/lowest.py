"""Prints pip constraints that pin what serving needs to the lowest that pyproject.toml allows."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["notify"] + extras["sparkplug"]:
    if not (floor := re.match(r"([\w.-]+)(\[.*\])?>=([\d.]+)", requirement)):
        sys.exit(f"give {requirement} a lowest version, as NAME>=VERSION")
    print(f"{floor[1]}=={floor[3]}")
