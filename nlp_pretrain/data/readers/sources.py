"""Expanding paths into the sources to read: the files of folders, globs and zip archives, and workbooks' sheets."""

import glob
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from zipfile import BadZipFile, ZipFile

from ...config.handoff import MODEL_FOLDERS
from ...errors import InputError, some_names, suggest
from ...events import Emit, RunWarning
from ...utils.files import writing
from .formats import format_by_name
from .records import Source
from .streams import first_bytes
from .workbooks import is_workbook, sheet_sources

_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|copying)(\.|$)", re.IGNORECASE)
_SYSTEM_FILES = ("__MACOSX", "Thumbs.db", "desktop.ini", "dataset_dict.json", "dataset_info.json", "dataset_infos.json")
# Says by its name whether a file in a folder is to be read.
IsKnown = Callable[[str], object]


def find_sources(
    patterns: Sequence[str],
    emit: Emit,
    scratch: Callable[[], Path] | None = None,
    *,
    noun: str = "corpus",
    is_known: IsKnown = format_by_name,
) -> list[Source]:
    """In an order that doesn't depend on the file system. A pipe can be read only once, and is copied to `scratch`."""
    sources = []
    for pattern in patterns:
        matches = _matches(pattern, noun)
        root = Path(os.path.commonpath(matches)) if len(matches) > 1 or matches[0].is_dir() else matches[0].parent
        for match in matches:
            paths = _walk(match, set()) if match.is_dir() else [match]
            found = [Source(str(path), path, parts=path.relative_to(root).parts) for path in paths]
            if match.is_dir():
                found = _choose(str(match), found, emit, is_known)
            elif scratch and not match.is_file():
                found = [replace(found[0], path=_copy(match, scratch() / "pipe"))]
            sources += [each for source in found for each in _contents(source, emit, is_known)]
    return sources


def _copy(pipe: Path, copy: Path) -> Path:
    with pipe.open("rb") as stream, writing(copy), copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


def _contents(source: Source, emit: Emit, is_known: IsKnown) -> list[Source]:
    """An archive's files, a workbook's sheets, or else the file itself."""
    if is_workbook(source):
        return sheet_sources(source, emit)
    if source.member or not (members := _members(source)):
        return [source]
    return [
        each for member in _choose(source.name, members, emit, is_known) for each in _contents(member, emit, is_known)
    ]


def _members(source: Source) -> list[Source]:
    """Empty unless it is a zip archive. An office document is none."""
    if first_bytes(source, 4) != b"PK\x03\x04":
        return []
    try:
        # It is closed once no source refers to it.
        archive = ZipFile(source.path)
    except (BadZipFile, NotImplementedError, UnicodeError):
        raise InputError(f"{source.name} is a damaged or incomplete zip archive. Copy or download it again.") from None
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        return []
    members = []
    for info in archive.infolist():
        parts = PurePosixPath(info.filename.replace("\\", "/")).parts
        if info.flag_bits & 1:
            raise InputError(f"{source.name} needs a password. Unpack it first.")
        if not info.is_dir() and not any(map(_is_hidden, parts)):
            name = "/".join([source.name, *parts])
            members.append(replace(source, name=name, member=(archive, info), parts=(*source.parts, *parts)))
    if not members:
        raise InputError(f"{source.name} holds no text files.")
    return members


def _choose(folder: str, sources: list[Source], emit: Emit, is_known: IsKnown) -> list[Source]:
    """Those to read, of the files in a folder or an archive. The others are named."""
    sources = sorted(sources, key=lambda source: _natural_order(PurePath(*source.parts)))
    candidates = [source for source in sources if not _DOCUMENTATION.match(source.parts[-1])]
    archives = [each for each in candidates if each.name.lower().endswith(".zip") and not each.member]
    if archives:
        present = {(each.parts[-1], each.size) for each in candidates}
        unpacked = {each.name for each in archives if _is_unpacked(each, present)}
        candidates = [each for each in candidates if each.name not in unpacked]
    # Dumps such as wiki_00 have no suffix: if no file has a known one, all are read and detected by content.
    chosen = [
        each for each in candidates if is_known(each.parts[-1]) or (each in archives and _has_known(each, is_known))
    ] or candidates
    if not chosen:
        raise InputError(f"The folder {folder} holds no text files.")
    names = {each.name for each in chosen}
    if others := [os.path.relpath(each.name, folder) for each in sources if each.name not in names]:
        emit(RunWarning(f"Not reading {some_names(others)} in {folder}. To choose the files yourself, give a glob."))
    return chosen


def _has_known(archive: Source, is_known: IsKnown) -> bool:
    return any(is_known(each.parts[-1]) and not _DOCUMENTATION.match(each.parts[-1]) for each in _members(archive))


def _is_unpacked(archive: Source, present: set[tuple[str, int]]) -> bool:
    return bool(members := _members(archive)) and all((each.parts[-1], each.size) in present for each in members)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _SYSTEM_FILES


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


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if (shards := _dataset_shards(folder)) is not None:
        yield from shards
        return
    for path in sorted(folder.iterdir()):
        if _is_hidden(path.name) or _is_our_output(path):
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
    """Whether it is a run's log, model or checkpoint, or a cache manifest, which may lie inside the corpus's folder."""
    if path.name in ("log.jsonl", "metrics.jsonl", "summary.json", "errors.json", "evaluation.json"):
        return (path.parent / "train.cfg").exists()
    models = (each for each in (path, *path.parents) if each.name in MODEL_FOLDERS)
    if any((each / "meta.json").exists() and (each.parent / "train.cfg").exists() for each in models):
        return True
    if re.fullmatch(r"save-[0-9]+\.zip", path.name):
        return path.parent.name == "state"
    return bool(re.search(r"-[0-9a-f]{32}$", path.parent.name)) and path.name == "manifest.json"


def _natural_order(path: PurePath) -> list[list[str | int]]:
    """A sort key by which part-2 comes before part-10."""
    return [
        [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", part))]
        for part in path.parts
    ]
