"""Where settings come from, how mistakes are reported, and that the manual keeps up."""

import re
from pathlib import Path
from typing import get_args

import pytest

from rulwatch_daemon import messages
from rulwatch_daemon.admin.doctor import check_configuration
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.destination import Destination
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.settings import RELOADABLE, Settings, load_settings
from rulwatch_models.errors import RulwatchError

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def load(tmp_path):
    def load(text: str, **flags) -> Settings:
        (tmp_path / "rulwatch.toml").write_text(text)
        return load_settings(tmp_path / "rulwatch.toml", **flags)

    return load


def test_settings_that_have_no_effect_are_named(load, tmp_path):
    (tmp_path / "token").write_text("x" * 32)
    text = 'http_token_file = "token"\nthresholds.nroth.threshold = 50'
    assert "warning" not in check_configuration(load(text))
    report = check_configuration(load(text, fleets="north", http="off"))
    assert "warning: thresholds.nroth has no effect" in report
    assert "warning: http_token_file has no effect" in report


def test_a_flag_beats_the_environment_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("RULWATCH_THRESHOLD", "41")
    monkeypatch.setenv("RULWATCH_CRITICAL", "11")
    monkeypatch.setenv("RULWATCH_FLEETS", "north, 007")
    settings = load("threshold = 40\ncritical = 10\nconfidence = 0.8", threshold=42, critical=None)
    assert (settings.threshold, settings.critical, settings.confidence) == (42, 11, 0.8)
    assert settings.fleets == ("north", "007")


def test_paths_in_the_file_start_from_its_folder(load, tmp_path):
    settings = load('state = "store"\nbundle = "mine"')
    assert (settings.state, settings.bundle) == (tmp_path / "store", str(tmp_path / "mine"))
    assert load('bundle = "lite"').bundle == "lite"


def test_a_configured_site_must_name_its_bundle(load):
    with pytest.raises(SettingsError, match="names no bundle"):
        load("", needs_bundle=True)
    assert load("", needs_bundle=True, bundle="lite").bundle == "lite"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("treshold = 30", "unknown key 'treshold'"),
        ("[thresholds.north]\ntreshold = 30", "thresholds.north.treshold: unknown key"),
        ("threshold = ", "cannot read"),
        ("threshold = nan", "threshold"),
        ("confidence = 90", "confidence"),
        ('broker = "broker.invalid:1883"', "mqtt"),
        ('broker = "mqtt://ada:hunter2@broker.invalid"', "password_file"),
        ('ca_file = "rulwatch.toml"', "mqtts://"),
        ('password_file = "nowhere"', "password_file"),
        ('password_file = "rulwatch.toml"', "username"),
        ('http = "8750"', "HOST:PORT"),
        ('fleets = ["a/b"]', "fleets"),
        ('prefix = "rul/#"', "prefix"),
        ('cycle_topic = "plant/{fleet}/data"', "{engine}"),
        ('cycle_topic = "plant/e{engine}"', "whole level"),
        ('cycle_topic = "plant/{engine}"', "exactly one"),
        ('cycle_topic = "rul/{fleet}/{engine}/+"', "own topics"),
        ('cycle_topic = "{engine}/north/+/prediction"\nfleets = ["a"]', "own topics"),
        ('cycle_topic = "$share/g/{fleet}/{engine}"', "scatter"),
        ('bundle = "lite"\nthreshold = 500', "every engine"),
        ('bundle = "lite"\ncolumns = {EGT = "T99"}', "'T99'"),
        ('[notify]\nurl = "json://hunter2"', "[[notify]]"),
        ('notify = ["json://hunter2"]', "[[notify]]"),
        ('[[notify]]\nname = "a"', "notify.0: give exactly one of url and url_file"),
        ('[[notify]]\nurl = "json://hunter2"\nurl_file = "a"', "exactly one"),
        ('[[notify]]\nurl = ["json://hunter2"]', "notify.0.url"),
        ('[[notify]]\nurl = "json://hunter2', "cannot read"),
        ('[[notify]]\nurl_file = "json://hunter2"', "for the URL itself, use url"),
        ('[[notify]]\nurl = "json://hunter2"\nkinds = ["low"]', "low_rul"),
        ('[[notify]]\nurl = "json://hunter2"\nfleets = []', "notify.0.fleets"),
        ('[[notify]]\nurl = "json://hunter2"\nfleets = ["a/b"]', "notify.0.fleets"),
        ('[[notify]]\nurl = "json://hunter2"\nseverity = "critical"', "severity: unknown key"),
        ('public_url = "plant.invalid"', "https://HOST"),
        ('public_url = "https://ada:hunter2@plant.invalid"', "no password"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(load, text, cause):
    with pytest.raises(RulwatchError, match=re.escape(cause)) as caught:
        Policy.load(load(text))
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_destinations_url_is_in_no_dump_of_the_settings(load, monkeypatch):
    monkeypatch.setenv("RULWATCH_NOTIFY", '[{"url": "json://hunter2"}]')
    settings = load("")
    assert settings.notify[0].read_url().get_secret_value() == "json://hunter2"
    assert "hunter2" not in f"{settings!r} {settings.model_dump()} {settings.model_dump_json()}"
    with pytest.raises(ValueError, match="notify") as caught:
        Settings(notify=[{"url": "json://hunter2", "url_file": "a"}])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "content", [b"", b"hunter2", b"a://hunter2\nb://c", b"a://hunter2\xff", b"a://" + b"x" * 9000]
)
def test_a_url_file_is_read_only_when_needed_and_must_hold_one_url(load, tmp_path, content):
    (destination,) = load('[[notify]]\nurl_file = "url"').notify
    (tmp_path / "url").write_bytes(content)
    with pytest.raises(SettingsError, match=re.escape(str(tmp_path / "url"))) as caught:
        destination.read_url()
    assert "hunter2" not in str(caught.value)


def test_a_filter_that_nothing_can_pass_is_named(load):
    table = '[[notify]]\nurl = "json://a"\nfleets = ["north", "nroth"]'
    assert load(table, fleets="north").without_effect == [
        "notify.0 gets nothing of nroth, since this daemon does not take it"
    ]


def test_the_page_on_notifications_names_every_key_and_its_example_is_valid(load):
    page = (DOCS / "notifications.md").read_text()
    assert set(Destination.model_fields) <= set(re.findall(r"(?m)^\| `(\w+)` \|", page))
    assert len(load(re.search(r"(?s)```toml\n(.*?)```", page)[1]).notify) == 2


def test_the_configuration_reference_matches_the_code():
    page = (DOCS / "configuration.md").read_text()
    rows = re.findall(r"(?m)^\| `(\w+)` \| (.*?) \| (reload|restart) \|", page)
    assert sorted(key for key, _, _ in rows) == sorted(Settings.model_fields)
    assert {key for key, _, when in rows if when == "reload"} == set(RELOADABLE)
    for key, default, _ in rows:
        field = Settings.model_fields[key]
        if field.default_factory is None:
            assert default == (f"`{field.default}`" if field.default else "none"), key


def test_the_references_example_is_a_valid_configuration(load):
    for example in re.findall(r"(?s)```toml\n(.*?)```", (DOCS / "configuration.md").read_text()):
        assert load(example).model_fields_set


def test_the_message_reference_names_every_field():
    page = (DOCS / "messages.md").read_text()
    published = (messages.Prediction, messages.Alert, messages.Rejection, messages.Response)
    for model in (*published, messages.Status, *get_args(messages.Command)):
        assert not [name for name in model.model_fields if not re.search(f'[`"]{name}[`"]', page)]
