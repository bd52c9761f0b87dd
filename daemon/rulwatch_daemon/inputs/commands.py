"""From the bytes of a message to a command, or to the response that refuses it."""

from pydantic import ValidationError

from rulwatch_daemon.cycle import UnusableError
from rulwatch_daemon.errors import first_problem
from rulwatch_daemon.inputs.payload import decode
from rulwatch_daemon.messages import COMMAND, Command, Response


def read_command(payload: bytes) -> Command | Response:
    try:
        return COMMAND.validate_python(sent := decode(payload))
    except UnusableError as problem:
        return Response(id=None, ok=False, error=problem.detail)
    except ValidationError as error:
        id_ = sent.get("id") if isinstance(sent, dict) else None
        id_ = id_[:200] if isinstance(id_, str) else None
        return Response(id=id_, ok=False, error=first_problem(error))
