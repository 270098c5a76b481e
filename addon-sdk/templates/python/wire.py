"""The messages of addon.proto as dicts, so that an addon needs nothing but grpcio.

It reads the part of protobuf that the contract uses. Code that protoc generates would do as well.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Message = dict[str, Any]

_TEXT = re.sub(r"//.*", "", Path(__file__).with_name("addon.proto").read_text(encoding="utf-8"))
_FIELD = r"(repeated )?(?:optional )?(\w+) (\w+) = (\d+);"
# By message and then by number: each field's name and type, and whether it repeats.
_MESSAGES = {
    name: {int(number): (field, kind, bool(many)) for many, kind, field, number in re.findall(_FIELD, body)}
    for name, body in re.findall(r"^message (\w+) \{(\}|.*?^\})", _TEXT, re.MULTILINE | re.DOTALL)
}
ENUMS = {name: int(number) for name, number in re.findall(r"\b([A-Z][A-Z_]+) = (\d+);", _TEXT)}


def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    rest, end = _read_varint(data, at + 1)
    return data[at] & 127 | rest << 7, end


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        number, at = _read_varint(data, at) if tag & 7 in (0, 2) else ({1: 8, 5: 4}[tag & 7], at)
        if tag & 7 == 0:
            yield tag >> 3, number - 2**64 if number >= 2**63 else number
        else:
            yield tag >> 3, data[at : at + number]
            at += number


def encode(name: str, message: Message) -> bytes:
    """Fields that are absent or None are left out."""
    parts = []
    for number, (field, kind, many) in _MESSAGES[name].items():
        for value in message.get(field, []) if many else [message.get(field)]:
            if isinstance(value, int):
                parts.append(_varint(number << 3) + _varint(value))
            elif value is not None:
                value = encode(kind, value) if kind in _MESSAGES else value
                value = value.encode() if isinstance(value, str) else value
                parts += [_varint(number << 3 | 2), _varint(len(value)), value]
    return b"".join(parts)


def decode(name: str, data: bytes) -> Message:
    """Fields at their default value are absent, and unknown ones are skipped."""
    message: Message = {}
    for number, value in _fields(data):
        if number in _MESSAGES[name]:
            field, kind, many = _MESSAGES[name][number]
            value = (
                decode(kind, value) if kind in _MESSAGES else value.decode() if kind == "string" else value
            )
            message[field] = [*message.get(field, []), value] if many else value
    return message
