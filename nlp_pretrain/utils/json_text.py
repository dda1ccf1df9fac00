"""JSON for any value that a table or a record may hold."""

import base64
import json

import orjson


def to_json(value: object) -> bytes:
    try:
        return orjson.dumps(value, default=as_text)
    except TypeError:
        # orjson refuses integers of over 64 bits, and half an emoji.
        return json.dumps(value, default=as_text).encode()


def as_text(value: object) -> str:
    """For the types that JSON lacks."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
