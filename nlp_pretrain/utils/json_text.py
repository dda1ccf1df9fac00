"""JSON for any value that a table or a record may hold."""

import json

import pydantic_core


def to_json(value: object) -> bytes:
    """A few times as fast as the standard library, and NaN becomes null, since JSON has none."""
    try:
        # Its base64 is the URL-safe kind, which the usual decoders misread in silence.
        return pydantic_core.to_json(value, fallback=as_text, bytes_mode="hex", inf_nan_mode="null")
    except ValueError:
        # It refuses half an emoji.
        return json.dumps(value, default=as_text).encode()


def as_text(value: object) -> str:
    """For the types that JSON lacks."""
    if isinstance(value, bytes):
        return value.hex()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
