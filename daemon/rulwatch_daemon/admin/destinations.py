"""What `doctor` checks of each `[[notify]]` table."""

from collections.abc import Callable
from functools import partial

from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.outputs.notify.attempt import Attempt, require_apprise
from rulwatch_daemon.outputs.notify.wording import Wording, page_address
from rulwatch_daemon.settings import Settings


def destination_checks(
    settings: Settings, *, send_test: bool
) -> dict[str, Callable[[Settings], str]]:
    """A check for each destination, by its label."""
    if send_test and not settings.notify:
        raise SettingsError("there is no [[notify]] to send a test to; see docs/notifications.md")
    return {
        destination.label(index): partial(_check, index=index, send_test=send_test)
        for index, destination in enumerate(settings.notify)
    }


def _check(settings: Settings, index: int, send_test: bool) -> str:
    require_apprise()
    tests = [Wording(settings).test()] if send_test else []
    if failure := Attempt(settings.notify[index].read_url(), tests).wait():
        raise SettingsError(failure)
    result = "it accepted a test" if send_test else "the URL is well formed; --send-test tries it"
    page = page_address(settings)
    return f"{result}; " + (f"links lead to {page}" if page else "there is no page to link to")
