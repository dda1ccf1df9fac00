"""Where a teacher comes from, for a pipeline's `meta.json`."""

import os
from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download, metadata_load, try_to_load_from_cache

from .loading import is_cached_and_offline, suppress_warnings

_CARD = "README.md"


def describe_origin(name: str, fingerprint: str) -> dict[str, str | None]:
    """The name, revision, digest and licence of a model that has been loaded. It holds no path."""
    is_folder = os.path.isdir(name)
    revision = None
    if not is_folder and isinstance(config := try_to_load_from_cache(name, "config.json"), str):
        # The hub's cache keeps a model's files in `snapshots/COMMIT`.
        revision = Path(config).parent.name
    license = None
    # A model needs no card, and the hub, its HTTP client and YAML each have errors of their own.
    with suppress(Exception), suppress_warnings():
        card: str | Path = Path(name, _CARD)
        if not is_folder:
            card = hf_hub_download(name, _CARD, revision=revision, local_files_only=is_cached_and_offline(name))
        found = (metadata_load(card) or {})["license"]
        license = found if isinstance(found, str) else ", ".join(found)
    return {
        "name": Path(name).resolve().name if is_folder else name,
        "revision": revision,
        "digest": fingerprint,
        "license": license,
    }
