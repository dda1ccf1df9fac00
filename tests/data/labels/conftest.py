import json
from types import SimpleNamespace

import pytest
import spacy

from nlp_pretrain.config.schema import RunSettings
from nlp_pretrain.data.labels import read_labels


@pytest.fixture(scope="package")
def nlp():
    return spacy.blank("en")


@pytest.fixture
def read(tmp_path, nlp):
    """Read a file of this content, which is text, bytes or JSON objects. With none, `name` must exist."""

    def read(content, name="labels.jsonl", layers=None, **settings):
        if isinstance(content, list):
            content = "".join(json.dumps(each) + "\n" for each in content)
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        events = []
        docs = read_labels(str(tmp_path / name), nlp, RunSettings(**settings), events.append, layers=layers)
        assert all(doc.vocab is nlp.vocab for doc in docs)
        return SimpleNamespace(
            docs=docs,
            cats=[doc.cats for doc in docs],
            iob=[" ".join(filter(None, (t.ent_iob_ or "?" for t in doc))) for doc in docs],
            ents=[(ent.text, ent.label_) for doc in docs for ent in doc.ents],
            said="\n".join(event.text for event in events).replace(str(tmp_path), ""),
        )

    return read
