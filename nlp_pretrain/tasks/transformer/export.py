"""Keeping `OUT/transformer` at the best weights."""

from pathlib import Path

from ... import __version__
from ...checkpoint.exporter import ORIGIN_KEY
from ...checkpoint.folder import TRANSFORMER
from ...engines.masked_lm.export import save_folder
from ...engines.masked_lm.loading import MaskedLM
from ...optim.base import StateDict

_VALUES = "values/"


class TransformerExporter:
    folder_name = TRANSFORMER

    def __init__(self, loaded: MaskedLM) -> None:
        self.has_changed = False
        self._loaded = loaded
        self._values: StateDict = {}
        self._words = 0

    def set_best(self, state_dict: StateDict, words: int) -> None:
        self._values = {
            key.removeprefix(_VALUES): each.copy() for key, each in state_dict.items() if key.startswith(_VALUES)
        }
        self._words = words
        self.has_changed = True

    def write(self, folder: Path) -> None:
        origin = {"version": __version__, "source": self._loaded.origin, "words": self._words}
        save_folder(self._loaded, self._values, folder, {ORIGIN_KEY: origin})
        self._values = {}
        self.has_changed = False

    def write_beside(self, output_dir: Path) -> None:
        pass

    def warnings(self) -> list[str]:
        return []
