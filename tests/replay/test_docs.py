import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "replay.md"


def test_the_example_for_users_own_tests_passes(mosquitto_installed, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / "test_example.py").write_text(example)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RULWATCH_")}
    command = [sys.executable, "-m", "pytest", "--basetemp", "scratch"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout
