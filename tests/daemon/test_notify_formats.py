"""What each kind of service is sent through Apprise. Names and notes must stay text in all."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import parse_qs
from xml.etree import ElementTree

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from rulwatch_daemon.messages import Alert
from rulwatch_daemon.outputs.notify import worker
from rulwatch_daemon.outputs.notify.notification import Notification, fit
from rulwatch_daemon.outputs.notify.wording import Wording, page_address
from rulwatch_daemon.settings import Settings
from tests.daemon.inboxes import SECRET, MailServer, WebServer

NAME = "Été_7 <b>x <!channel> @everyone *y* =?utf-8?q?=0ABcc:?="
NOTE = "ok\r\nBcc: eve@example.org\n\n# big\u2028<@123> [click](http://example.org) _z_ `c`\u202e"
ALERT = Alert(
    **{"id": "a", "revision": 2, "kind": "low_rul", "state": "acknowledged", "replay": False},
    **{"severity": "critical", "issued": datetime(2031, 1, 1, tzinfo=UTC), "life": 1, "cycle": 9},
    **{"fleet": "north", "engine": NAME, "detail": "because", "by": "@here", "note": NOTE},
)
WORDING = Wording(Settings(public_url="https://plant.example.org"))
HOSTILE = WORDING.alert(ALERT, None, reminder=False)

CHATS = [
    "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ?format=markdown",
    f"discord://{'1' * 24}/{'t' * 64}",
    "tgram://123456789:abcdefg_hijklmnop/100",
    "mmost://chat.invalid/3ccdd113474722377935511fc85d3dd4",
    "rocket://web/token@chat.invalid",
    "gchat://workspace/key/token",
    "workflows://chat.invalid:443/workflow1/signature1",
]


@pytest.fixture
def payloads(monkeypatch) -> list[str]:
    """What Apprise would post. No request is made."""
    posted = []

    def keep(_, request, **__):
        body = request.body if isinstance(request.body, str) else request.body.decode()
        posted.append(json.dumps(json.loads(body), ensure_ascii=False))
        response = requests.Response()
        response.status_code, response._content = 200, b"ok"
        return response

    monkeypatch.setattr(requests.Session, "send", keep)
    return posted


@pytest.mark.parametrize("url", CHATS, ids=lambda url: url.split(":")[0])
def test_in_a_chat_no_name_or_note_mentions_links_or_formats(url, payloads):
    assert worker.send(worker.load(url), HOSTILE)
    (payload,) = payloads
    assert re.search(r"Été\\*_7", payload)
    assert HOSTILE.link.partition("&")[2] in payload
    for markup in ("<b>x", "<!", "&lt;", "@", "*y", "[click]", "_z_", "`", "\\n# big", "\u202e"):
        assert markup not in payload


def test_a_digest_fits_a_small_service_and_counts_what_it_leaves_out(payloads):
    lines = [f"Warning: north/{n} may have only 20 cycles left" for n in range(200)]
    digest = Notification("digest", "warning", "900 alerts", lines, "https://page.invalid/", 700)
    assert worker.send(worker.load(CHATS[2]), digest)
    (content,) = [json.loads(payload)["content"] for payload in payloads]
    assert 1500 < len(content) <= 2000
    assert content.endswith(f"and {900 - content.count('north/')} more\nhttps://page.invalid/")


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=80)), st.integers(60, 300), st.none() | st.integers(0, 10**6))
def test_what_is_fitted_is_within_the_size(lines, size, more):
    assert len("\n\n".join(fit(lines, size, "\n\n", more)).encode()) <= size


@pytest.mark.parametrize("form", ["", "&format=html"])
def test_in_a_mail_no_name_or_note_forges_a_header_a_line_or_a_tag(form):
    with closing(MailServer()) as server:
        assert worker.send(worker.load(server.url + form), HOSTILE)
    (mail,) = server.mails
    assert server.recipients == [f"{SECRET}@example.org"]
    assert mail["Subject"] == f"Acknowledged: north/{NAME.replace('=?', '= ?')}, low_rul"
    assert not mail["Bcc"]
    text = mail.get_body(["plain"]).get_content()
    assert re.search(r"(?m)^Note: ok Bcc: eve@example.org # big <@123> \[click", text)
    assert HOSTILE.link in text
    if form:
        assert set(re.findall("<[^>]*>", mail.get_body(["html"]).get_content())) == {"<br/>"}
    else:
        assert mail.get_content_type() == "text/plain"


def test_each_kind_of_webhook_gets_the_alert_exactly():
    with closing(WebServer()) as server:
        for scheme in ("json", "form", "xml"):
            assert worker.send(worker.load(f"{scheme}://{server.address}/"), HOSTILE)
    as_json, as_form, as_xml = server.bodies
    assert Alert.model_validate(json.loads(as_json)["alert"]) == ALERT
    assert Alert.model_validate_json(parse_qs(as_form.decode())["alert"][0]) == ALERT
    assert (
        Alert.model_validate_json(ElementTree.fromstring(as_xml).findtext(".//{*}alert")) == ALERT
    )


def test_the_link_names_the_engine_as_the_page_reads_it():
    assert parse_qs(HOSTILE.link.partition("#")[2]) == {"fleet": ["north"], "engine": [NAME]}


@pytest.mark.parametrize(
    ("http", "address"),
    [("127.0.0.1:80", "http://127.0.0.1:80/"), ("[::1]:9", "http://[::1]:9/"), ("off", None)],
)
def test_without_a_public_address_links_lead_to_where_the_page_is_served(http, address):
    assert page_address(Settings(http=http)) == address
