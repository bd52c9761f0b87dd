import json

import pytest

from rulwatch_models.bundles.bundle import SHIPPED, load_bundle
from rulwatch_models.errors import BundleError


@pytest.fixture
def folder(lite, tmp_path):
    lite.bundle.save(tmp_path / "copy")
    return tmp_path / "copy"


def edit(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_copy_is_the_same_bundle(lite, folder):
    assert load_bundle(folder).label == lite.bundle.label


def test_a_changed_manifest_changes_the_label(lite, folder):
    edit(folder, threshold=40)
    assert load_bundle(folder).label != lite.bundle.label


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "summary_mlp.onnx").write_bytes(b"x"), "summary_mlp.onnx does not match"),
        (lambda f: (f / "weights.safetensors").unlink(), "weights.safetensors is missing"),
        (lambda f: (f / "manifest.json").write_text('{"format": 1, "na'), "not JSON"),
        (
            lambda f: (f / "manifest.json").write_text('{"name": "web app"}'),
            "not a rulwatch bundle",
        ),
        (lambda f: (f / "manifest.json").unlink(), "not a bundle.*default, lite"),
        (lambda f: edit(f, format=4), "format 4.*upgrade"),
        (lambda f: edit(f, cap="many"), "damaged.*cap"),
        (lambda f: edit(f, calibration=None), "damaged.*calibration"),
        (lambda f: edit(f, used={"settings": [], "sensors": ["T24"]}), "damaged.*scaling"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(folder, damage, cause):
    damage(folder)
    with pytest.raises(BundleError, match=cause):
        load_bundle(folder)


def test_the_shipped_bundles_are_small_and_name_no_source_file():
    files = [path.read_bytes() for path in SHIPPED.glob("*/*")]
    assert sum(map(len, files)) < 15e6
    assert not any(
        b"site-packages" in content or b"rulwatch_models/" in content for content in files
    )


def test_show_says_what_a_bundle_expects_and_how_it_scored(rulwatch, lite):
    shown = rulwatch("bundle", "show", "lite").stdout
    for fact in (lite.bundle.label, "Ps30", "train_FD004.txt", "709 failed", "RMSE"):
        assert fact in shown


def test_a_manifest_gains_no_field_by_being_read_as_that_would_change_its_label(lite, folder):
    written = json.loads((folder / "manifest.json").read_text())
    assert "lstm_rows" not in written["models"]["summary_mlp"]
    assert json.loads(load_bundle(folder).manifest_json) == written
