"""JSON Schemas of the messages and the web API. To rewrite those in the docs, run

python -m rulwatch_daemon.schemas docs/schemas
"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from rulwatch_daemon import messages
from rulwatch_daemon.inputs.payload import MAX_ARRAY_CYCLES
from rulwatch_daemon.web.commands import AckRequest
from rulwatch_daemon.web.detail import Detail
from rulwatch_daemon.web.outlook import Outlook
from rulwatch_daemon.web.overview import Overview
from rulwatch_daemon.web.scorecard import Scorecard
from rulwatch_daemon.web.sensors import Sensors

_SENT = {
    "prediction": messages.Prediction,
    "alert": messages.Alert,
    "rejected": messages.Rejection,
    "response": messages.Response,
    "status": messages.Status,
    "api-fleet": Overview,
    "api-engine": Detail,
    "api-scorecard": Scorecard,
    "api-sensors": Sensors,
    "api-outlook": Outlook,
}
_Cycles = Annotated[list[messages.CycleMessage], Field(min_length=1, max_length=MAX_ARRAY_CYCLES)]


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # it would only repeat the field's name


def schemas() -> dict[str, str]:
    """The text of each schema, by the name of its file."""
    adapters: dict[str, TypeAdapter[Any]] = {
        "cycle": TypeAdapter(messages.CycleMessage | _Cycles),
        "command": messages.COMMAND,
        "api-ack": TypeAdapter(AckRequest),
        **{name: TypeAdapter(model) for name, model in _SENT.items()},
    }
    found = {name: one.json_schema(schema_generator=_Generator) for name, one in adapters.items()}
    # Each command's class knows its own action, but on the wire it must be said.
    found["command"]["required"] = ["action"]
    dialect = {"$schema": _Generator.schema_dialect}
    return {f"{name}.json": json.dumps(dialect | found[name], indent=2) + "\n" for name in found}


if __name__ == "__main__":
    for file_name, text in schemas().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
