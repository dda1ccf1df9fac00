import pathlib

import pytest

from nlp_pretrain import PretrainError
from nlp_pretrain.utils import files


def test_a_file_that_a_reader_holds_open_is_waited_for(project, monkeypatch):
    path = project.write("held", "old")
    refusals = []
    replace = pathlib.Path.replace

    def refuse_at_first(self, target):
        if refusals:
            raise refusals.pop()
        return replace(self, target)

    monkeypatch.setattr(pathlib.Path, "replace", refuse_at_first)
    monkeypatch.setattr(files, "REPLACE_PAUSES", (0, 0))
    refusals += [PermissionError()] * 2
    files.write_file(path, b"new")
    refusals += [PermissionError()] * 3
    with pytest.raises(PretrainError, match="Can't write"):
        files.write_file(path, b"newer")
    assert path.read_bytes() == b"new"
