"""Only Parquet needs pyarrow. Without it pandas keeps text in another way."""

import subprocess
import sys

import pandas as pd

from rulwatch import load

SCRIPT = """
import sys
sys.modules["pyarrow"] = None
from pathlib import Path
import pandas as pd
import rulwatch
from rulwatch_models.files.reading import read_table

for name in sys.argv[1:]:
    try:
        print(read_table(Path(name)).names)
    except rulwatch.RulwatchError as error:
        print(error)
frame = pd.read_csv(sys.argv[1], dtype={"engine": str}, parse_dates=["time"])
print(rulwatch.load("lite").predict(frame, last=True)["due_earliest"].tolist())
"""


def test_other_formats_and_frames_are_read_and_parquet_names_its_extra(frame, tmp_path):
    frame = frame.assign(
        time=pd.to_datetime(frame["cycle"], unit="D", origin="2025-01-01"),
        cycle=frame["cycle"] + 200,
    )
    files = [tmp_path / f"cycles.{suffix}" for suffix in ("csv.gz", "xlsx", "parquet")]
    for write, file in zip((frame.to_csv, frame.to_excel, frame.to_parquet), files, strict=True):
        write(file, index=False)
    done = subprocess.run([sys.executable, "-c", SCRIPT, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    text, workbook, parquet, dates = done.stdout.splitlines()
    assert text == workbook == "('1', '2')"
    assert "pip install '.[parquet]'" in parquet
    assert dates == str(load("lite").predict(frame, last=True)["due_earliest"].tolist())
    assert "2025-" in dates
