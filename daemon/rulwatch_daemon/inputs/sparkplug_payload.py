"""Sparkplug B's payload, through Google's protobuf.

The Sparkplug packages for Python pin a paho or a protobuf that is too old for us. So the fields
that we read are declared here, by their numbers in the specification, and protobuf skips the rest.
"""

import zlib
from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from rulwatch_daemon.cycle import UnusableError
from rulwatch_daemon.inputs.payload import MAX_MESSAGE_BYTES

_MESSAGES = {
    "Payload": {
        **{1: "uint64 timestamp", 2: "repeated Metric metrics", 3: "uint64 seq"},
        **{4: "string uuid", 5: "bytes body"},
    },
    "Metric": {
        **{1: "string name", 2: "uint64 alias", 3: "uint64 timestamp", 4: "uint32 datatype"},
        **{5: "bool is_historical", 7: "bool is_null", 9: "PropertySet properties"},
        **{10: "uint32 int_value", 11: "uint64 long_value", 12: "float float_value"},
        **{13: "double double_value", 14: "bool boolean_value", 15: "string string_value"},
        18: "Template template_value",
    },
    "Template": {2: "repeated Metric metrics", 5: "bool is_definition"},
    "PropertySet": {1: "repeated string keys", 2: "repeated PropertyValue values"},
    "PropertyValue": {3: "uint32 int_value"},
}
_VALUES = ("double_value", "float_value", "int_value", "long_value", "string_value")
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by datatype; they are sent as if unsigned
_BOOLEAN, _GOOD = 11, 192


def _payload_class() -> Any:
    file, kinds = (
        descriptor_pb2.FileDescriptorProto(name="b.proto"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            *repeated, kind, field_name = declaration.split()
            label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


def parse(payload: bytes) -> Any:
    """A `Payload`, inflated if it came compressed as Eclipse's clients can send it."""
    try:
        parsed = Payload.FromString(_within_limit(payload))
        if parsed.uuid == "SPBV1.0_COMPRESSED":
            inflater = zlib.decompressobj(zlib.MAX_WBITS + 32)  # takes both zlib and gzip
            body = inflater.decompress(parsed.body, MAX_MESSAGE_BYTES + 1)
            parsed = Payload.FromString(_within_limit(body))
    except (DecodeError, zlib.error, UnicodeError):
        raise UnusableError("invalid", "not a Sparkplug B payload") from None
    return parsed


def members(metric: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The metric under this name, or if it is a template, each member under `name/member`."""
    if not metric.HasField("template_value"):
        yield name, metric
    elif not metric.template_value.is_definition:
        for member in metric.template_value.metrics:
            yield from members(member, f"{name}/{member.name}")


def value_of(metric: Any, datatype: int) -> float | str | None:
    """None if it is null, of bad quality, or of a kind that cannot be a reading."""
    properties = zip(metric.properties.keys, metric.properties.values, strict=False)
    if metric.is_null or any(k == "Quality" and v.int_value != _GOOD for k, v in properties):
        return None
    if metric.HasField("boolean_value"):
        return int(metric.boolean_value)
    value: Any = next((getattr(metric, kind) for kind in _VALUES if metric.HasField(kind)), None)
    if isinstance(value, int) and (bits := _SIGNED_BITS.get(datatype)):
        return int((value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))
    return None if isinstance(value, bytes) else value  # bytes, for text that is not UTF-8


def rebirth_request(milliseconds: int) -> bytes:
    metric = {"name": "Node Control/Rebirth", "datatype": _BOOLEAN, "boolean_value": True}
    request = Payload(timestamp=milliseconds, metrics=[metric | {"timestamp": milliseconds}])
    return bytes(request.SerializeToString())


def _within_limit(payload: bytes) -> bytes:
    if len(payload) > MAX_MESSAGE_BYTES:
        detail = f"a message holds at most {MAX_MESSAGE_BYTES} bytes, once inflated"
        raise UnusableError("too_large", detail, keep=False)
    return payload
