"""The teacher, with a small real model from the hub, and tiny ones made here for the other kinds of tokenizer."""

import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import spacy
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.config.options import RunOptions
from nlp_pretrain.events import TeacherFinished, TeacherProgress, ignore
from nlp_pretrain.objectives.teacher import TeacherSettings, TeacherTargets
from nlp_pretrain.run import prepare
from nlp_pretrain.tasks.tok2vec import teacher_stage
from nlp_pretrain.teacher import encoder, open_encoder, precision
from nlp_pretrain.teacher import target_cache as lesson
from nlp_pretrain.teacher import target_writer as reading
from nlp_pretrain.teacher.alignment import Passage, pool, windows
from nlp_pretrain.teacher.loading import load
from nlp_pretrain.teacher.projection import Projection

from ..support import OBJECTIVE, Crash, interrupt, json_lines, make_texts, mix, objective, outcome, read_json_lines

REAL = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "Dr. Wu's naïve café  didn't sell\n12,000 antidisestablishmentarian [MASK] <s> 🙂 pianos in 東京."
CHUNK = 128
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}


def save_tiny(folder, kind, seed=0):
    """Random weights, and a tokenizer of the family's own kind, trained on the test texts."""
    transformers.set_seed(seed)
    if kind == "characters":
        tokenizer = transformers.ByT5Tokenizer()
    else:
        family = {"wordpiece": "Bert", "bpe": "Roberta", "sentencepiece": "XLMRoberta"}[kind]
        tokenizer = getattr(transformers, f"{family}Tokenizer")().train_new_from_iterator([*make_texts(50), TEXT], 330)
    if kind == "characters":
        config = transformers.T5Config(
            vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=32, num_layers=3, num_heads=2
        )
    else:
        config = getattr(transformers, f"{family}Config")(
            vocab_size=len(tokenizer), max_position_embeddings=66, **SIZES
        )
    build = transformers.T5EncoderModel if kind == "characters" else transformers.AutoModel.from_config
    build(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("teacher"), "wordpiece")


@pytest.fixture
def taught(tiny, monkeypatch):
    """The overrides for a tiny teacher, which reads the project's corpus in several chunks."""
    for module in (lesson, reading):
        monkeypatch.setattr(module, "CHUNK_WORDS", CHUNK)
    return objective("Teacher", model=tiny, width=8, precision="fp32")


@pytest.fixture
def words_read(monkeypatch):
    counts, states = [], encoder.Encoder.states

    def count(self, passages):
        counts.append(len(result := states(self, passages)))
        return result

    monkeypatch.setattr(encoder.Encoder, "states", count)
    return counts


def passage(text):
    doc = spacy.blank("en")(text)
    return doc, Passage.of([token.text for token in doc], np.array([bool(token.whitespace_) for token in doc]))


def open_teacher(model, passages, layer=None, wanted="fp32"):
    opened = open_encoder(TeacherSettings(model, layer, 8, wanted, None, 0.5), -1, 2)
    opened.calibrate(passages)
    return opened


def last_taught(project):
    return [event for event in project.events if isinstance(event, TeacherFinished)][-1]


@given(st.integers(0, 3000), st.integers(4, 300))
def test_windows_keep_each_subword_once_with_context(length, size):
    found = windows(length, size)
    assert [index for window in found for index in range(length)[window.kept]] == list(range(length))
    for seen, kept in ((window.seen, window.kept) for window in found):
        assert seen.stop - seen.start <= size
        assert seen.start <= max(0, kept.start - size // 8) and seen.stop >= min(length, kept.stop + size // 8)


def test_a_subword_counts_for_each_token_that_it_overlaps():
    text = Passage.of(["did", "n't", " ", "go"], np.array([False, True, False, False]))
    offsets = np.array([[0, 4], [4, 5], [5, 6], [8, 8], [8, 10]])
    assert pool(text, offsets, np.array([[1.0], [2], [6], [50], [9]])).ravel().tolist() == [1, 3, 0, 9]


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_states_are_the_whole_models_at_that_layer_aligned_by_characters(tmp_path, kind):
    folder = save_tiny(tmp_path, kind)
    docs, passages = zip(*map(passage, [TEXT[:46], "Hi", TEXT[-34:]]), strict=True)
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    expected = []
    for doc in docs:
        inputs = tokenizer(doc.text, return_tensors="pt", return_offsets_mapping=True, split_special_tokens=True)
        spans = [set(range(*pair)) for pair in inputs.pop("offset_mapping")[0].tolist()]
        states = model(**inputs, output_hidden_states=True).hidden_states[2][0].detach().numpy()
        for token in doc:
            own = [index for index, span in enumerate(spans) if span & set(range(token.idx, token.idx + len(token)))]
            assert own or token.is_space
            expected.append(states[own].mean(axis=0) if own else np.zeros(16))
    np.testing.assert_allclose(open_teacher(folder, passages, layer=2).states(passages), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["bpe", "characters"])
def test_a_text_longer_than_the_model_takes_has_a_state_for_every_token(tmp_path, kind):
    doc, long = passage(" ".join(make_texts(40)))
    states = open_teacher(save_tiny(tmp_path, kind), [long]).states([long])
    assert len(states) == len(doc) and states.any(axis=1).all()


def test_the_real_model_keeps_its_result_in_the_fast_precision():
    passages = [passage(text)[1] for text in [TEXT, " ".join(make_texts(30)), *make_texts(20, seed=1)]]
    exact, fast = (open_teacher(REAL, passages[2:], wanted=wanted) for wanted in ("fp32", "auto"))
    assert (fast.layer, fast.depth) == (3, 6) and fast.precision != "fp32"
    reference = torch.from_numpy(exact.states(passages))
    assert precision.agreement(torch.from_numpy(fast.states(passages)), reference) > precision.MIN_AGREEMENT


def test_a_precision_that_loses_the_result_is_passed_over(tiny, monkeypatch):
    monkeypatch.setattr(precision, "MIN_AGREEMENT", 1.1)
    assert open_teacher(tiny, [passage(TEXT)[1]], wanted="auto").precision == "fp32"


def test_the_projection_does_not_hang_on_rounding():
    random = np.random.default_rng(0)
    states = (random.normal(size=(500, 6)) @ random.normal(size=(6, 20))).astype("f")
    states[0] = 0
    noisy = states * (1 + random.normal(scale=1e-3, size=states.shape).astype("f"))
    first, second = (Projection.fit(each, 6).targets(states).astype(int) for each in (states, noisy))
    assert abs(first - second).max() <= 2
    assert abs(first).max(axis=1).tolist() == [0] + [127] * 499


def test_a_student_learns_from_the_real_model_alike_on_both_engines(project):
    overrides = objective("Teacher", model=REAL, width=16) | {"pretraining.dropout": 0.0}
    overrides |= {"pretraining.optimizer.learn_rate": 0.02, "pretraining.max_epochs": 10, "run.precision": "fp32"}
    losses = []
    for engine in ("fused", "generic"):
        summary = project.run(overrides | {"run.engine": engine}, overwrite=True)
        assert summary["corpus"]["teacher_words"] == summary["corpus"]["words"]
        losses.append([entry["epoch_loss"] for entry in project.log])
    assert losses[0][-1] < 0.6 * losses[0][0]
    assert losses[0][:3] == pytest.approx(losses[1][:3], rel=0.01)


def test_each_token_is_trained_on_its_own_target(project, taught, monkeypatch):
    """The stand-in's state for a token depends on its text alone, so a shifted row would show."""

    def states(self, passages):
        words = [
            p.text[start:end] for p in passages for start, end in zip(p.starts[p.wanted], p.ends[p.wanted], strict=True)
        ]
        return np.array([np.random.default_rng(list(word.encode())).normal(size=16) for word in words], "f")

    seen, original = {}, TeacherTargets.loss

    def loss(self, outputs, batch, positions, scale):
        for word, target in zip(batch.words[positions], self._gather(batch)[0][positions], strict=True):
            assert abs(seen.setdefault(word, target).astype(int) - target).max() <= 1
        return original(self, outputs, batch, positions, scale)

    monkeypatch.setattr(encoder.Encoder, "states", states)
    monkeypatch.setattr(TeacherTargets, "loss", loss)
    valid = project.write("valid.jsonl", json_lines(make_texts(9, seed=5)))
    project.write("corpus.jsonl", json_lines([*make_texts(30), " ".join(make_texts(25, seed=2))]))
    project.run(taught | {"run.valid": str(valid), "run.test": str(valid)})
    assert len({target.tobytes() for target in seen.values()}) == len(seen) > 50


def test_each_word_is_read_once_and_the_cache_serves_other_runs(project, taught, words_read):
    words = project.run(taught)["corpus"]["words"]
    assert sum(words_read) == words > 4 * CHUNK
    weights = project.weights()
    project.run(taught, overwrite=True)
    assert project.weights() == weights
    project.run(taught | {"training.seed": 7}, overwrite=True)
    assert sum(words_read) == words == last_taught(project).cached
    assert sum(path.stat().st_size for path in project.cache.glob("teacher-*/*.targets")) == 8 * words


def test_a_reading_that_is_cut_off_or_damaged_is_made_whole(project, taught, words_read):
    project.run(taught, out=project.folder / "whole")
    expected, words = outcome(project.folder / "whole"), sum(words_read)
    shutil.rmtree(project.cache)
    words_read.clear()

    def crash(event):
        if isinstance(event, TeacherProgress) and event.words == 3 * CHUNK:
            raise Crash

    with pytest.raises(Crash):
        project.run(taught, observe=crash)
    (targets,) = project.cache.glob("teacher-*/*.targets")
    targets.write_bytes(b"\0" * 9 + targets.read_bytes()[9:])
    project.run(taught)
    assert sum(words_read) == words + CHUNK
    assert outcome(project.out) == expected


def test_a_word_budget_limits_the_reading_whatever_the_cache_holds(project, taught, words_read):
    limited = taught | {f"{OBJECTIVE}.max_words": 2 * CHUNK, "run.valid_share": 0}
    summary = project.run(limited)
    assert summary["corpus"]["teacher_words"] == sum(words_read) == 2 * CHUNK
    assert 2 * CHUNK <= summary["words"] / 3 < 2 * CHUNK + 20
    weights = project.weights()
    project.run(taught, overwrite=True)
    project.run(limited, overwrite=True)
    assert project.weights() == weights
    assert project.run(taught | {"run.max_steps": 1}, overwrite=True)["corpus"]["teacher_words"] == 2 * CHUNK


def test_in_a_mix_the_other_objective_gets_the_texts_that_were_not_read(project, taught, tiny):
    members = {"teacher": ("Teacher", {"model": tiny, "width": 8, "max_words": CHUNK}), "words": ("Words", {})}
    summary = project.run(mix(**members) | {"run.valid_share": 0})
    assert (summary["corpus"]["teacher_words"], summary["words"]) == (CHUNK, 3 * summary["corpus"]["words"])


def test_a_time_budget_is_shared_and_a_continued_run_keeps_its_texts(project, taught, monkeypatch):
    read = reading.TargetWriter._read
    monkeypatch.setattr(reading.TargetWriter, "_read", lambda *arguments: (read(*arguments)[0], 1000.0))
    timed = taught | {"run.max_minutes": 100, f"{OBJECTIVE}.time_share": 0.45}
    project.run(timed, out=project.folder / "whole")
    assert last_taught(project).words == 3 * CHUNK
    interrupt(project, 3, timed)
    assert last_taught(project).cached == last_taught(project).words == 3 * CHUNK
    shutil.rmtree(project.cache)
    project.run(timed | {"run.max_minutes": 1000})
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_a_run_that_changes_the_teachers_limit_reads_to_the_new_one(project, taught):
    project.run(taught | {f"{OBJECTIVE}.max_words": CHUNK})
    changed = {f"{OBJECTIVE}.max_words": 3 * CHUNK, "pretraining.max_epochs": 4}
    summary = project.run(taught | changed, resume_path=project.out / "model2.bin")
    assert summary["corpus"]["teacher_words"] == 3 * CHUNK


def test_a_budget_too_short_to_read_in_still_gets_all_that_is_cached(project, taught):
    words = project.run(taught)["corpus"]["words"]
    assert project.run(taught | {"run.max_minutes": 1e-4}, overwrite=True)["corpus"]["teacher_words"] == words


def test_a_corpus_that_a_time_budget_cuts_is_cut_alike_for_the_next_run(project, taught, monkeypatch):
    timed = taught | {"run.max_minutes": 10, "run.threads": 1}
    monkeypatch.setattr("nlp_pretrain.data.prepare.READING_SHARE", 1e-9)
    monkeypatch.setattr("nlp_pretrain.data.from_files.CHUNK_CHARACTERS", 1000)
    first = project.run(timed)["corpus"]
    monkeypatch.setattr("nlp_pretrain.data.from_files.CHUNK_CHARACTERS", 2000)
    assert project.run(timed | {"run.max_minutes": 30}, overwrite=True)["corpus"] == first
    assert first["partial"] and last_taught(project).cached == first["words"]


def test_a_trial_that_is_extended_warns_that_its_teacher_read_little(project, taught):
    project.run(taught | {"run.max_words": 100})
    project.run(taught | {"run.max_words": 200})
    assert not project.warnings
    project.run(taught)
    assert f"read only {CHUNK} words" in project.warnings


def test_prepare_does_not_start_the_teacher(project):
    overrides = project.overrides(objective("Teacher", model="no/such/folder"))
    statistics, _ = prepare(RunOptions(config=project.config, output_dir=project.out, overrides=overrides), 1, ignore)
    assert len(statistics.samples) == 1


def test_a_teacher_is_known_by_its_weights_and_another_is_refused_before_it_reads(project, taught, tiny, words_read):
    project.run(taught)
    words_read.clear()
    moved = shutil.copytree(tiny, project.folder / "moved")
    assert project.run(taught | {f"{OBJECTIVE}.model": str(moved), "pretraining.max_epochs": 4})["epochs"] == 4
    save_tiny(moved, "wordpiece", seed=1)
    with pytest.raises(InputError, match="the teacher is another model"):
        project.run(taught | {f"{OBJECTIVE}.model": str(moved)})
    assert not words_read


def test_targets_that_would_fill_the_disk_are_refused(project, taught, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match=r"targets need \d kB"):
        project.run(taught)


def test_a_models_own_code_is_never_run(project, taught, tiny):
    folder, marker = shutil.copytree(tiny, project.folder / "custom"), project.folder / "ran"
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w')\n")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(ConfigError, match="needs code of its own"):
        project.run(taught | {f"{OBJECTIVE}.model": str(folder)})
    assert not marker.exists()


def test_a_kernel_that_a_models_config_names_is_not_fetched(project, tiny):
    path = shutil.copytree(tiny, project.folder / "custom") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attn_implementation": "own/kernel"}))
    assert load(str(path.parent), None).model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize(
    ("removed", "message"),
    [("*", "can't be loaded"), ("*.safetensors", "can't be loaded"), ("tokenizer*", "has no tokenizer")],
)
def test_a_folder_that_lacks_part_of_a_model(project, taught, tiny, removed, message):
    folder = shutil.copytree(tiny, project.folder / "part", ignore=shutil.ignore_patterns(removed))
    with pytest.raises(ConfigError, match=message):
        project.run(taught | {f"{OBJECTIVE}.model": str(folder)})
    assert not project.out.exists()


def test_a_teacher_that_cannot_be_had(project, taught, monkeypatch):
    with pytest.raises(ConfigError, match=r"(?s)no/such/folder can't be loaded.*Check its name"):
        project.run(taught | {f"{OBJECTIVE}.model": "no/such/folder"})
    with pytest.raises(ConfigError, match="has 3 layers, so it has no layer 4"):
        project.run(taught | {f"{OBJECTIVE}.layer": 4})
    monkeypatch.setitem(sys.modules, "nlp_pretrain.teacher.loading", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[teacher\]'"):
        project.run(taught)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_gpu_learns_from_the_teacher_as_a_cpu_does(project, gpu, taught, tiny, monkeypatch, is_mixed):
    # In the mix, the teacher leaves some texts unread.
    teacher = {"model": tiny, "width": 8, "precision": "fp32", "max_words": 2 * CHUNK}
    overrides = mix(a=("Teacher", teacher), b=("Words", {"n_words": 20})) if is_mixed else taught
    overrides |= {"run.engine": "fused", "run.precision": "fp32", "pretraining.max_epochs": 1}
    project.run(overrides)
    monkeypatch.setattr(
        teacher_stage, "open_encoder", lambda teacher, gpu_id, threads: open_encoder(teacher, -1, threads)
    )
    losses = []
    for gpu_id in (-1, 0):
        out = shutil.copytree(project.out, project.folder / f"on{gpu_id}")
        project.run(overrides | {"pretraining.max_epochs": 2}, out, gpu_id=gpu_id)
        losses.append(read_json_lines(out / "log.jsonl")[-1]["valid_loss"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_gives_the_cpus_states():
    passages = [passage(text)[1] for text in make_texts(50)]
    on_gpu = open_encoder(TeacherSettings(REAL, None, 8, "auto", None, 0.5), 0, 1)
    on_gpu.calibrate(passages)
    states = (torch.from_numpy(each.states(passages)) for each in (on_gpu, open_teacher(REAL, passages)))
    assert precision.agreement(*states) > precision.MIN_AGREEMENT
