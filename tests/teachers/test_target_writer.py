"""The cache of targets, and the limits on encoding."""

import shutil
from types import SimpleNamespace

import pytest

from nlp_pretrain import InputError
from nlp_pretrain.events import TeacherFinished, TeacherProgress
from nlp_pretrain.teachers.states import encoder, target_writer

from ..support import OBJECTIVE, Crash, interrupt, outcome
from .models import CHUNK, save_tiny

pytestmark = pytest.mark.slow


@pytest.fixture
def words_encoded(monkeypatch):
    counts = []
    states = encoder.Encoder.states

    def count(self, passages):
        counts.append(len(result := states(self, passages)))
        return result

    monkeypatch.setattr(encoder.Encoder, "states", count)
    return counts


def teacher_finished(project):
    return [event for event in project.events if isinstance(event, TeacherFinished)][-1]


def test_each_word_is_encoded_once_and_the_cache_serves_other_runs(project, with_teacher, words_encoded):
    words = project.run(with_teacher)["corpus"]["words"]
    assert sum(words_encoded) == words > 4 * CHUNK
    weights = project.weights()
    project.run(with_teacher, overwrite=True)
    assert project.weights() == weights
    project.run(with_teacher | {"training.seed": 7}, overwrite=True)
    assert sum(words_encoded) == words == teacher_finished(project).cached
    assert sum(path.stat().st_size for path in project.cache.glob("teacher-*/*.targets")) == 8 * words


def test_targets_that_are_cut_off_or_damaged_are_encoded_again(project, with_teacher, words_encoded):
    project.run(with_teacher, out=project.folder / "whole")
    expected = outcome(project.folder / "whole")
    words = sum(words_encoded)
    shutil.rmtree(project.cache)
    words_encoded.clear()

    def crash(event):
        if isinstance(event, TeacherProgress) and event.words == 3 * CHUNK:
            raise Crash

    with pytest.raises(Crash):
        project.run(with_teacher, observe=crash)
    (targets,) = project.cache.glob("teacher-*/*.targets")
    targets.write_bytes(b"\0" * 9 + targets.read_bytes()[9:])
    project.run(with_teacher)
    assert sum(words_encoded) == words + CHUNK
    assert outcome(project.out) == expected


def test_a_word_budget_limits_the_encoding_whatever_the_cache_holds(project, with_teacher, words_encoded):
    limited = with_teacher | {f"{OBJECTIVE}.max_words": 2 * CHUNK, "run.valid_share": 0}
    summary = project.run(limited)
    assert summary["corpus"]["teacher_words"] == sum(words_encoded) == 2 * CHUNK
    assert 2 * CHUNK <= summary["words"] / 3 < 2 * CHUNK + 20
    weights = project.weights()
    project.run(with_teacher, overwrite=True)
    project.run(limited, overwrite=True)
    assert project.weights() == weights
    assert project.run(with_teacher | {"run.max_steps": 1}, overwrite=True)["corpus"]["teacher_words"] == 2 * CHUNK


def test_a_time_budget_is_shared_and_a_continued_run_keeps_its_texts(project, with_teacher, monkeypatch):
    encode = target_writer.TargetWriter._encode_chunk
    monkeypatch.setattr(target_writer.TargetWriter, "_encode_chunk", lambda *arguments: (encode(*arguments)[0], 1000.0))
    timed = with_teacher | {"run.max_minutes": 100, f"{OBJECTIVE}.time_share": 0.45}
    project.run(timed, out=project.folder / "whole")
    assert teacher_finished(project).words == 3 * CHUNK
    interrupt(project, 3, timed)
    assert teacher_finished(project).cached == teacher_finished(project).words == 3 * CHUNK
    shutil.rmtree(project.cache)
    project.run(timed | {"run.max_minutes": 1000})
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_a_run_that_changes_the_teachers_limit_encodes_to_the_new_one(project, with_teacher):
    project.run(with_teacher | {f"{OBJECTIVE}.max_words": CHUNK})
    changed = {f"{OBJECTIVE}.max_words": 3 * CHUNK, "pretraining.max_epochs": 4}
    summary = project.run(with_teacher | changed, resume_path=project.out / "model2.bin")
    assert summary["corpus"]["teacher_words"] == 3 * CHUNK


def test_a_budget_too_short_to_encode_in_still_gets_all_that_is_cached(project, with_teacher):
    words = project.run(with_teacher)["corpus"]["words"]
    assert project.run(with_teacher | {"run.max_minutes": 1e-4}, overwrite=True)["corpus"]["teacher_words"] == words


def test_a_corpus_that_a_time_budget_cuts_is_cut_alike_for_the_next_run(project, with_teacher, monkeypatch):
    timed = with_teacher | {"run.max_minutes": 10, "run.threads": 1}
    monkeypatch.setattr("nlp_pretrain.data.prepare.READING_SHARE", 1e-9)
    monkeypatch.setattr("nlp_pretrain.data.from_files.CHUNK_CHARACTERS", 1000)
    first = project.run(timed)["corpus"]
    monkeypatch.setattr("nlp_pretrain.data.from_files.CHUNK_CHARACTERS", 2000)
    assert project.run(timed | {"run.max_minutes": 30}, overwrite=True)["corpus"] == first
    assert first["partial"] and teacher_finished(project).cached == first["words"]


def test_a_trial_that_is_extended_warns_that_its_teacher_encoded_little(project, with_teacher):
    project.run(with_teacher | {"run.max_words": 100})
    project.run(with_teacher | {"run.max_words": 200})
    assert not project.warnings
    project.run(with_teacher)
    assert f"encoded only {CHUNK} words" in project.warnings


def test_a_teacher_is_known_by_its_weights_and_another_is_refused_before_it_encodes(
    project, with_teacher, tiny, words_encoded
):
    project.run(with_teacher)
    words_encoded.clear()
    moved = shutil.copytree(tiny, project.folder / "moved")
    assert project.run(with_teacher | {f"{OBJECTIVE}.model": str(moved), "pretraining.max_epochs": 4})["epochs"] == 4
    save_tiny(moved, "wordpiece", seed=1)
    with pytest.raises(InputError, match="the teacher is another model"):
        project.run(with_teacher | {f"{OBJECTIVE}.model": str(moved)})
    assert not words_encoded


def test_targets_that_would_fill_the_disk_are_refused(project, with_teacher, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match=r"targets need \d kB"):
        project.run(with_teacher)
