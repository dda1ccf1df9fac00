"""Where a teacher comes from, for a pipeline's `meta.json`."""

import os
from contextlib import suppress
from pathlib import Path

from huggingface_hub import hf_hub_download, metadata_load

from .loading import cached_file, hub_name, is_cached_and_offline, suppress_warnings

_CARD = "README.md"


def describe_origin(name: str, fingerprint: str) -> dict[str, str | None]:
    """The name, revision, digest and licence of a model that has been loaded. It holds no path."""
    is_folder = os.path.isdir(name)
    config = None if is_folder else cached_file(name, "config.json")
    # The hub's cache keeps a model's files in `snapshots/COMMIT`.
    repository, revision = hub_name(name)[0], config.parent.name if config else None
    license = None
    # A model needs no card, and the hub, its HTTP client and YAML each have errors of their own.
    with suppress(Exception), suppress_warnings():
        card: str | Path = Path(name, _CARD)
        if not is_folder:
            card = hf_hub_download(repository, _CARD, revision=revision, local_files_only=is_cached_and_offline(name))
        found = (metadata_load(card) or {})["license"]
        license = found if isinstance(found, str) else ", ".join(found)
    return {
        "name": Path(name).resolve().name if is_folder else repository,
        "revision": revision,
        "digest": fingerprint,
        "license": license,
    }
