"""What a run left in its folder, for the commands that take `OUT`."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from spacy.language import Language
from thinc.api import Config

from ..annotation.store import AnnotatedCorpus
from ..checkpoint.folder import CONFIG, PIPELINE, TRAIN_CONFIG, RunFolder
from ..config.handoff import VECTORS
from ..config.load import Settings, complete_config, load_settings
from ..config.schema import RunSettings, validate
from ..config.trained import is_chat_model, is_trained_pipeline, load_trained_pipeline
from ..config.tree import lookup
from ..errors import InputError
from ..tasks.pipeline.standalone import stored_annotations, stored_teacher
from ..teachers import Teacher


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    folder: RunFolder
    # Interpolated, with defaults, and its `[run]`. Neither needs the code that the config names.
    config: Config
    run: RunSettings
    _source: Path
    _overrides: Mapping[str, Any]

    @cached_property
    def settings(self) -> Settings:
        """These do need that code."""
        settings = load_settings(self._source, self._overrides)
        return settings.with_vectors(self.folder.path / VECTORS) if settings.has_own_vectors else settings

    def pipeline(self) -> Language:
        if self.run.task != "pipeline":
            raise InputError(f"{self.folder.path} holds a {self.run.task}'s run, which leaves no pipeline.")
        return load_trained_pipeline(str(self.folder.path / PIPELINE))

    @contextmanager
    def teacher(self, gpu_id: int) -> Iterator[Language | Teacher]:
        """As the run used it: fitted to the labels, or with its own mapped to them."""
        if not (name := self.run.teacher.model):
            raise InputError(f"The run in {self.folder.path} had no teacher.")
        if is_chat_model(name):
            raise InputError(f"The texts would have to be sent to {name}. To score it, use apply.")
        if is_trained_pipeline(name) and not lookup(self.config, "paths.train"):
            yield load_trained_pipeline(name)
        else:
            with stored_teacher(self.folder, self.settings, gpu_id) as teacher:
                yield teacher

    def annotations(self) -> AbstractContextManager[AnnotatedCorpus]:
        """The model-labelled raw text that its pipeline learned from."""
        return stored_annotations(self.folder, self.settings)


def open_run(folder: Path, overrides: Mapping[str, Any] | None = None) -> StoredRun:
    """A folder of `spacy pretrain` is taken too."""
    source = next((folder / name for name in (CONFIG, TRAIN_CONFIG) if name in RunFolder(folder).names()), None)
    if source is None:
        raise InputError(f"{folder} has no {CONFIG}. Give the folder that a run wrote.")
    config = complete_config(source, overrides or {})
    run = validate(RunSettings, config.get("run", {}), "run")
    return StoredRun(folder=RunFolder(folder), config=config, run=run, _source=source, _overrides=overrides or {})
