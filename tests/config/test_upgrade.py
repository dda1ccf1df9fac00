import json

from spacy.util import load_config

from nlp_pretrain.config.load import load_settings

PRERELEASE = """
[paths]
raw = null
init_tok2vec = null
[system]
seed = 5
use_pytorch_for_gpu_memory = false
[nlp]
lang = "en"
pipeline = ["tok2vec"]
[components]
[components.tok2vec]
factory = "tok2vec"
[components.tok2vec.model]
@architectures = "spacy.HashEmbedCNN.v1"
width = 8
depth = 1
embed_size = 50
window_size = 1
maxout_pieces = 2
subword_features = true
pretrained_vectors = null
[corpora]
[corpora.pretrain]
@readers = "spacy.JsonlReader.v1"
path = ${paths.raw}
[training]
init_tok2vec = ${paths.init_tok2vec}
raw_text = ${paths.raw}
vectors = %s
[pretraining]
max_epochs = 1
[pretraining.objective]
%s
"""


def test_a_prerelease_config(project, vectors):
    project.write("config.cfg", PRERELEASE % ("null", 'type = "characters"\nn_characters = 3'))
    settings = load_settings(project.config, {"paths.raw": "a.jsonl"})
    assert (settings.seed, settings.reader["path"]) == (5, "a.jsonl")
    assert list(settings.objective.values()) == ["nlp_pretrain.Characters.v1", 3, 3, 300]
    assert project.run()["engine"] == "fused"

    project.write("config.cfg", PRERELEASE % (json.dumps(vectors["default"]), 'type = "vectors"\nloss = "L2"'))
    project.run(overwrite=True)
    assert load_config(project.out / "train.cfg")["pretraining"]["objective"]["loss"] == "L2"
