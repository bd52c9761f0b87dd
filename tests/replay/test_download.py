"""`data fetch`, against a local server that stands in for NASA's."""

import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from rulwatch.main import app
from rulwatch_models.errors import RulwatchError
from rulwatch_training.data import download
from rulwatch_training.data.download import FILES, Mirror, fetch, has_data


def zipped(members: dict) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


ARCHIVE = zipped({name: f"contents of {name}" for name in (*FILES, "readme.txt")})


@pytest.fixture
def serve(tmp_path_factory, monkeypatch):
    """Serve these bytes, and return the mirror that has them."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    root = tmp_path_factory.mktemp("mirror")
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def serve(content: bytes, inner: str | None = None) -> Mirror:
            sha256 = hashlib.sha256(content).hexdigest()
            (root / sha256).write_bytes(content)
            return Mirror(f"http://127.0.0.1:{server.server_port}/{sha256}", sha256, inner)

        yield serve
        server.shutdown()


def test_the_command_fills_the_data_folder_once(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "MIRRORS", [serve(ARCHIVE)])
    monkeypatch.setenv("RULWATCH_DATA", str(tmp_path))
    first, second = (CliRunner().invoke(app, ["data", "fetch"]) for _ in range(2))
    assert first.stdout == second.stdout == f"{tmp_path}\n"
    assert "Downloading" in first.stderr
    assert "Downloading" not in second.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        name: f"contents of {name}" for name in FILES
    }


def test_the_next_mirror_is_tried_and_may_wrap_the_archive(serve, tmp_path):
    wrapping = serve(zipped({"set/data.zip": ARCHIVE}), inner="set/data.zip")
    fetch(tmp_path, [Mirror(wrapping.url + "-gone", wrapping.sha256), wrapping])
    assert has_data(tmp_path)


def test_a_failed_fetch_says_how_to_do_it_by_hand(serve, tmp_path):
    mirror = serve(ARCHIVE)
    with pytest.raises(RulwatchError, match=f"HTTPError.*unpack it into {tmp_path}"):
        fetch(tmp_path, [Mirror(mirror.url + "-gone", mirror.sha256)])


def test_an_archive_that_is_not_nasas_leaves_nothing_behind(serve, rulwatch, tmp_path):
    result = rulwatch("data", "fetch", "--url", serve(ARCHIVE).url, "--folder", "d", check=False)
    assert result.returncode == 1
    assert "has the wrong checksum" in result.stderr
    assert not list((tmp_path / "d").iterdir())
