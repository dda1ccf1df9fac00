import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain import InputError
from nlp_pretrain.data.readers import json_stream

from .forms import (
    COMPRESSIONS,
    ENCODINGS,
    MULTILINE_FORMS,
    TEXT_FORMS,
    TEXTS,
    docbin,
    parquet,
    read,
)


@pytest.mark.parametrize("suffix", COMPRESSIONS)
@pytest.mark.parametrize(
    ("name", "write"), [("a.spacy", docbin), ("a.parquet", parquet), ("a", docbin), ("b", parquet)]
)
def test_binary_forms(name, write, suffix):
    assert read(name + suffix, COMPRESSIONS[suffix](write(TEXTS))) == TEXTS


@given(
    texts=st.lists(
        st.text(st.sampled_from("ab é東🙂\n\t,;|\"'\\{}[]:\u2028\x85"), min_size=1).filter(str.strip),
        min_size=1,
        max_size=6,
    ),
    name=st.sampled_from(list(MULTILINE_FORMS)),
    encoding=st.sampled_from(ENCODINGS),
    suffix=st.sampled_from(list(COMPRESSIONS)),
    block_size=st.sampled_from([1, 2, 7, 1000]),
)
def test_any_text_survives_any_form(monkeypatch, texts, name, encoding, suffix, block_size):
    monkeypatch.setattr(json_stream, "BLOCK_SIZE", block_size)
    assert read(name + suffix, COMPRESSIONS[suffix](MULTILINE_FORMS[name](texts).encode(encoding))) == texts


@pytest.mark.parametrize("first", ['["Hello"] he said', "Image, text, sound", '{"text": "in a manual"}', "text"])
def test_prose_that_starts_like_another_form_is_still_prose(first):
    assert read("a.txt", "\n".join([first, *TEXTS])) == [first, *TEXTS]


def test_files_that_are_not_text_are_refused():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "\n".join(TEXTS))
    for name, content in [("a.xlsx", buffer.getvalue()), ("a.txt", bytes(range(8)) * 100 + b"\0" * 99)]:
        with pytest.raises(InputError, match="not a text file"):
            read(name, content)


@pytest.mark.slow
def test_the_weights_do_not_depend_on_the_form(project):
    project.run()
    for name, write in [("a.csv", TEXT_FORMS["a.csv"]), ("a.spacy", docbin), ("a.txt", "\n".join)]:
        path = project.write(name, write(project.texts))
        project.run({"paths.raw_text": str(path)}, out=project.folder / "other", overwrite=True)
        assert (project.folder / "other/model-last.bin").read_bytes() == project.weights()
