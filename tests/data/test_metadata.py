"""The token cache's stored format. The manifests are as c14153b wrote them, and a key changes with the readers."""

import json

from nlp_pretrain.config.functions import import_code

from ..support import CUSTOM_CODE, json_lines


def manifest_of(project):
    (path,) = project.cache.glob("corpus-*/manifest.json")
    return path.parent.name, json.loads(path.read_bytes())


def test_the_key_and_manifest_of_a_corpus_of_files(project, monkeypatch):
    # The real fingerprint changes with spaCy's version.
    monkeypatch.setattr("nlp_pretrain.data.prepare.tokenizer_fingerprint", lambda nlp, config: "tokenizer")
    project.write("corpus.jsonl", json_lines(["One short text", " "]) + "oops\n")
    project.docs()
    name, manifest = manifest_of(project)
    assert name == "corpus-0b6657d406c3a57a831383a45421a8f7"
    assert list(manifest) == ["checksum", "digests", "facts"]
    assert manifest["checksum"] == "a35b4167e0a0cfe1ead0b5fdd8eb4d870773431ab117d64c1b23c78efb854d59"
    assert sorted(manifest["digests"]) == ["keys", "starts", "string_ends", "strings", "tokens"]
    assert list(manifest["facts"]) == ["tally", "was_cut", "stamps", "contents"]
    assert manifest["facts"]["tally"] == {
        "texts": 1,
        "words": 3,
        "split": 0,
        "skipped": {"empty": 1, "invalid_json": 1},
        "examples": {"invalid_json": [[0, 3, ""]]},
    }


def test_the_manifest_of_a_custom_readers_corpus(project):
    import_code(CUSTOM_CODE)
    project.write("corpus.jsonl", json_lines(["One short text"]))
    project.docs({"corpora.pretrain.@readers": "test.Lines.v1"})
    _, manifest = manifest_of(project)
    stats = {"texts": 1, "words": 3, "split": 0, "skipped": {}, "examples": {}}
    assert manifest["facts"] == {"tally": stats, "was_cut": False}
