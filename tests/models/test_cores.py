import os

import pytest

from rulwatch_models.inference.cores import usable_cores

UNIT = "0::/system.slice/rulwatch.service"
OLD = "5:cpuset:/\n4:cpu,cpuacct:/docker/1a\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        (None, {}, 64),
        (UNIT, {"system.slice/rulwatch.service/cpu.max": "max 100000"}, 64),
        (UNIT, {"system.slice/rulwatch.service/cpu.max": "150000 100000"}, 2),
        (UNIT, {"system.slice/rulwatch.service/cpu.max": "9900000 100000"}, 64),
        (UNIT, {"system.slice/rulwatch.service/cpu.max": "8 1", "system.slice/cpu.max": "3 1"}, 3),
        (UNIT, {"user.slice/cpu.max": "100000 100000"}, 64),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        (OLD, {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        (OLD, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_keep_within_the_tightest_cpu_quota(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores
