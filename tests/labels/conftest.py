import json
from types import SimpleNamespace

import pytest
import spacy

from nlp_pretrain.config.schema import RunSettings
from nlp_pretrain.labels import read_labels


@pytest.fixture(scope="package")
def nlp():
    return spacy.blank("en")


@pytest.fixture
def read(tmp_path, nlp):
    """Read a file of this content, which is text, bytes, JSON objects or a folder's files. With none, it must exist."""

    def read(content, name="labels.jsonl", kinds=None, dev=None, **settings):
        if isinstance(content, list):
            content = "".join(json.dumps(each) + "\n" for each in content)
        if isinstance(content, dict):
            for path, each in content.items():
                (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name / path).write_bytes(each if isinstance(each, bytes) else each.encode())
        elif content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        events = []
        found = read_labels(
            str(tmp_path / name),
            dev and str(tmp_path / dev),
            nlp,
            RunSettings(**settings),
            events.append,
            kinds=kinds,
        )
        docs = found.train
        assert all(doc.vocab is nlp.vocab for doc in docs)
        return SimpleNamespace(
            docs=docs,
            dev=found.dev,
            forms=found.forms,
            texts=[doc.text.strip() for doc in docs],
            chosen=[[name for name, value in doc.cats.items() if value] for doc in docs],
            cats=[doc.cats for doc in docs],
            iob=[" ".join(filter(None, (t.ent_iob_ or "?" for t in doc))) for doc in docs],
            ents=[(ent.text, ent.label_) for doc in docs for ent in doc.ents],
            said="\n".join(event.text for event in events).replace(str(tmp_path), ""),
        )

    return read
