"""The unit and its installer, as far as they can be checked without a running systemd."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

import pytest
from typer.testing import CliRunner

from rulwatch.main import app
from rulwatch_daemon.checkup import BACKUP_FAILED
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.settings import load_settings
from rulwatch_daemon.store import open_store
from tests.conftest import need

SYSTEMD = Path(__file__).parents[2] / "systemd"
UNIT = "etc/systemd/system/rulwatch.service"
BACKUP, TIMER = (f"etc/systemd/system/rulwatch-backup.{kind}" for kind in ("service", "timer"))
CONFIG = "etc/rulwatch/rulwatch.toml"


@pytest.fixture(autouse=True)
def systemd_installed():
    need(shutil.which("systemd-analyze"), "needs systemd's tools: install the package `systemd`")


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def install(root: Path, *options: str) -> str:
    result = run(SYSTEMD / "install.sh", "--root", root, "--files-only", *options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def contents(root: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def verify(root: Path, unit: str = UNIT) -> tuple[int, str]:
    for program in ("opt/rulwatch/bin/rulwatch", "bin/sh"):  # it checks that they exist
        (root / program).parent.mkdir(parents=True, exist_ok=True)
        (root / program).touch(0o755)
    result = run("systemd-analyze", "verify", "--recursive-errors=no", "--root", root, root / unit)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("options", [(), ("--gpu",)])
def test_the_installed_unit_is_valid_and_exposes_at_most_2_of_10(tmp_path, options):
    install(tmp_path, *options)
    assert verify(tmp_path) == (0, "")
    rating = run("systemd-analyze", "security", "--offline=true", "--threshold=20", tmp_path / UNIT)
    assert rating.returncode == 0, rating.stdout + rating.stderr
    assert ("nvidia" in rating.stdout) == bool(options)


def test_the_backups_units_are_valid_and_as_hardened_as_the_daemons(tmp_path):
    install(tmp_path)
    assert verify(tmp_path, BACKUP) == verify(tmp_path, TIMER) == (0, "")
    rating = run(
        "systemd-analyze", "security", "--offline=true", "--threshold=12", tmp_path / BACKUP
    )
    assert rating.returncode == 0, rating.stdout + rating.stderr


def test_the_timer_is_enabled_once_and_stays_disabled_if_someone_disables_it(tmp_path):
    def systemctl(verb: str) -> str:
        return run("systemctl", "--root", tmp_path, verb, "rulwatch-backup.timer").stdout.strip()

    install(tmp_path)
    assert systemctl("is-enabled") == "enabled"
    systemctl("disable")
    install(tmp_path)
    assert systemctl("is-enabled") == "disabled"


def test_the_backup_units_command_makes_a_backup_where_the_unit_may_write(tmp_path):
    install(tmp_path)
    for file in (BACKUP, CONFIG):
        text = re.sub(
            "(/var/lib|/etc)/rulwatch", rf"{tmp_path}\g<0>", (tmp_path / file).read_text()
        )
        (tmp_path / file).write_text(text)
    unit = dict(re.findall(r"^(\w+)=(.*)", (tmp_path / BACKUP).read_text(), re.MULTILINE))
    variables = dict(pair.split("=") for pair in unit["Environment"].split())
    _, *words = shlex.split(Template(unit["ExecStart"]).substitute(variables))
    state, backups = (tmp_path / "var/lib" / name for name in unit["StateDirectory"].split())
    with open_store(state):
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    assert len(list(backups.iterdir())) == 1

    for result in ("success", "timeout"):
        after = shlex.split(unit["ExecStopPost"].replace("$$", "$"))
        subprocess.run(after, env={"SERVICE_RESULT": result}, check=True)
        assert (state / BACKUP_FAILED).exists() == (result != "success")


def test_verifying_would_notice_a_misspelt_key(tmp_path):
    install(tmp_path)
    (tmp_path / UNIT).write_text((tmp_path / UNIT).read_text().replace("WatchdogSec", "Watchdog"))
    status, output = verify(tmp_path)
    assert status != 0
    assert "Watchdog" in output


def test_installing_again_changes_nothing_and_keeps_the_configuration(tmp_path):
    root = tmp_path / "a root with spaces"
    assert "Name your bundle" in install(root)
    assert (root / "etc/passwd").read_text().startswith("rulwatch:")
    (root / CONFIG).write_text('bundle = "/srv/ours"\n')
    before = contents(root)
    assert "Kept" in install(root)
    assert contents(root) == before


@pytest.mark.parametrize(
    ("options", "complaint"),
    [(["--python", "false"], "is not Python 3.11"), (["--cuda"], "unknown option --cuda")],
)
def test_a_mistake_is_named_before_anything_is_installed(tmp_path, options, complaint):
    result = run(SYSTEMD / "install.sh", "--root", tmp_path, *options)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert not list(tmp_path.iterdir())


def test_no_fleet_gets_nasas_model_by_accident():
    with pytest.raises(SettingsError, match="names no bundle"):
        load_settings(SYSTEMD / "rulwatch.toml", needs_bundle=True)


def test_every_line_that_the_sample_offers_is_a_valid_setting(tmp_path):
    sample = (SYSTEMD / "rulwatch.toml").read_text()
    lines = [line if line.startswith("# ") else line.lstrip("#") for line in sample.splitlines()]
    (tmp_path / "rulwatch.toml").write_text("\n".join(lines))
    for secret in ("mqtt-password", "http-token", "operator-token"):
        (tmp_path / secret).touch()
    settings = load_settings(tmp_path / "rulwatch.toml", needs_bundle=True)
    assert settings.password_file == tmp_path / "mqtt-password"
    assert f"StateDirectory={settings.state.relative_to('/var/lib')}\n" in (
        (SYSTEMD / "rulwatch.service").read_text()
    )


def test_a_start_has_time_to_migrate_a_large_store():
    """systemd allows 90 seconds unless told otherwise."""
    assert re.search(r"(?m)^TimeoutStartSec=\d+h$", (SYSTEMD / "rulwatch.service").read_text())
