"""What the worker answers for a notification: nothing if it was delivered, or else why not.

The words are all our own. Those of Apprise, a library or a server may quote the URL.
"""

import re

UNKNOWN_URL = (
    "Apprise does not accept its URL; check the form at https://appriseit.com/services/, and write "
    "jsons:// for a webhook's https://"
)
# What to look for in Apprise's log, and what to say instead.
_REASONS = {
    r"error=([1-5]\d\d)\.": r"it answered HTTP \1",
    r"\(([45]\d\d), b['\"]": r"the mail server answered \1",
    r"CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted",
    r"\[SSL|STARTTLS": "TLS could not be set up",
    r"Connection refused": "the connection was refused",
    r"Errno -[235]\]|nodename nor": "its host name was not found",
    r"is unreachable|No route to host": "its host cannot be reached",
    r"timed out": "it did not answer in time",
}
# The four that are left out ask for a login or for patience, whatever was sent.
_REFUSAL = re.compile(r"it answered HTTP (?!401|407|408|429)4\d\d")


def reason_in(log: str) -> str:
    """Why a delivery failed, going by Apprise's log of it."""
    for pattern, words in _REASONS.items():
        if found := re.search(pattern, log):
            return found.expand(words)
    return "it did not accept the notification"


def is_refusal(answer: str) -> bool:
    """Whether the server read the notification and does not want it, as with HTTP 422."""
    return bool(_REFUSAL.fullmatch(answer))


def may_go_on(answer: str) -> bool:
    """Whether the next notification may fare well. One odd alert can crash a server's handler."""
    return not answer or is_refusal(answer) or answer == "it answered HTTP 500"
