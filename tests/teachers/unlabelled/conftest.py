import json

import pytest

import nlp_pretrain


@pytest.fixture
def apply(tmp_path):
    def apply(model, texts, overrides=None, **options):
        (tmp_path / "in.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
        overrides = {"run.cache_dir": str(tmp_path / "cache"), "run.threads": 1, **(overrides or {})}
        output = tmp_path / "out.jsonl"
        nlp_pretrain.apply(model, tmp_path / "in.jsonl", output, overrides=overrides, overwrite=True, **options)
        return list(map(json.loads, output.read_bytes().splitlines()))

    return apply


@pytest.fixture
def distil(tmp_path):
    """`init` and its run, with a tiny student. It gives the summary."""

    def distil(texts, overrides=None, **options):
        config = nlp_pretrain.init(tmp_path / "config.cfg", overwrite=True, **options)
        (tmp_path / "raw.txt").write_text("\n".join(texts))
        settings = {
            **{"paths.raw_text": tmp_path / "raw.txt", "run.cache_dir": tmp_path / "cache", "run.threads": 1},
            **{"run.engine": "generic", "run.max_words": 5000, "run.student.pretrain_words": 0},
            **{"run.student.learn_rate": 0.02, "run.student.batch_words": 100, "run.valid_share": 0.0},
            **{"components.tok2vec.model.encode.width": 16, "components.tok2vec.model.encode.depth": 1},
        }
        return nlp_pretrain.pretrain(config, tmp_path / "out", overrides=settings | (overrides or {}), overwrite=True)

    return distil
