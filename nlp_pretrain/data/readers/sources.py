"""Expanding a corpus's paths into a list of files."""

import glob
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...errors import InputError, some_names, suggest
from ...events import Emit, RunWarning
from ...utils.files import writing
from .formats import format_by_name

_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|copying)(\.|$)", re.IGNORECASE)


def find_files(
    patterns: Sequence[str], emit: Emit, *, noun: str = "corpus", is_known: Callable[[str], object] = format_by_name
) -> list[Path]:
    """Expand folders and globs, in an order that doesn't depend on the file system.

    `is_known` says by its name whether a file in a folder is to be read.
    """
    files = []
    for pattern in patterns:
        for path in _matches(pattern, noun):
            files.extend(_corpus_files(path, emit, is_known) if path.is_dir() else [path])
    return files


def readable_copy(path: Path, scratch: Callable[[], Path]) -> Path:
    """The file itself or, for a pipe, which can be read only once, a copy of its content."""
    if path.is_file():
        return path
    copy = scratch() / "pipe"
    with path.open("rb") as pipe, writing(copy), copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy


def _matches(pattern: str, noun: str) -> list[Path]:
    path = Path(os.path.expanduser(pattern))
    if os.path.exists(path):
        return [path]
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
    # `**` matches a folder as well as the files in it.
    parents = {parent for match in matches for parent in match.parents}
    if matches := [match for match in matches if match not in parents and not _is_our_output(match)]:
        return sorted(matches, key=_natural_order)
    hint = suggest(path.name, [Path(sibling).name for sibling in glob.glob(glob.escape(str(path.parent)) + "/*")])
    raise InputError(f"The {noun} {pattern} does not exist. {hint if hint.startswith('Did') else ''}".strip())


def _corpus_files(folder: Path, emit: Emit, is_known: Callable[[str], object]) -> list[Path]:
    if (folder / "dataset_dict.json").is_file() and len(splits := sorted(folder.glob("*/state.json"))) > 1:
        names = some_names([path.parent.name for path in splits])
        emit(RunWarning(f"Reading every split of {folder}: {names}. For one alone, name its folder."))
    visible = sorted(_walk(folder, set()), key=_natural_order)
    candidates = [path for path in visible if not _DOCUMENTATION.match(path.name)]
    # Dumps such as wiki_00 have no suffix: if no file has a known one, all are read and detected by content.
    files = [path for path in candidates if is_known(path.name)] or candidates
    if not files:
        raise InputError(f"The folder {folder} holds no text files.")
    if others := sorted(set(visible) - set(files)):
        names = some_names([str(path.relative_to(folder)) for path in others])
        emit(RunWarning(f"Not reading {names} in {folder}. To choose the files yourself, give a glob."))
    return files


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if (shards := _dataset_shards(folder)) is not None:
        yield from shards
        return
    for path in sorted(folder.iterdir()):
        if (
            path.name.startswith((".", "~$"))
            or path.name in ("__MACOSX", "Thumbs.db", "desktop.ini", "dataset_dict.json", "dataset_info.json")
            or _is_our_output(path)
        ):
            continue
        if path.is_dir():
            yield from _walk(path, seen)
        elif path.is_file():
            yield path
        elif not path.exists():
            raise InputError(f"{path} is a link to a file that does not exist.")


def _dataset_shards(folder: Path) -> list[Path] | None:
    """The data files, if Hugging Face's `save_to_disk` wrote the folder. Its other Arrow files are caches."""
    if not ((folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()):
        return None
    try:
        shards = [folder / each["filename"] for each in json.loads((folder / "state.json").read_bytes())["_data_files"]]
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{folder / 'state.json'} is damaged: it doesn't list the dataset's files.") from None
    if missing := [path.name for path in shards if not path.is_file()]:
        raise InputError(f"The dataset in {folder} is incomplete: it lacks {some_names(missing)}.")
    return shards


def _is_our_output(path: Path) -> bool:
    """Whether it is a run's log or a cache manifest, which may lie inside the corpus's folder."""
    if path.name in ("log.jsonl", "metrics.jsonl", "summary.json"):
        return (path.parent / "train.cfg").exists()
    return bool(re.search(r"-[0-9a-f]{32}$", path.parent.name)) and path.name == "manifest.json"


def _natural_order(path: Path) -> list[list[str | int]]:
    """A sort key by which part-2 comes before part-10."""
    return [
        [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", part))]
        for part in path.parts
    ]
