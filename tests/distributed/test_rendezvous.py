"""Ranks that torchrun starts, on machines that share no files."""

import os
import pickle
from contextlib import ExitStack

import pytest

from nlp_pretrain import PretrainError
from nlp_pretrain.data import from_files, sampler
from nlp_pretrain.distributed import timeouts
from nlp_pretrain.teachers.states import encoder, target_cache, target_writer

from ..commands import Fork, start_program, training_arguments
from ..support import json_lines, make_texts, objective
from ..teachers.models import save_tiny
from .ranks import (
    SGD,
    SMALL,
    assert_alike,
    record_calls,
    roughly,
    starts_ranks,
)

pytestmark = starts_ranks


@pytest.fixture
def run_on_machines(project, torchrun_environment):
    """A function for each rank's summary or error. `machines` names each rank's, which has its own cache and OUT."""

    def run_rank(rank, machines, overrides):
        machine = machines[rank]
        local_rank = rank - machines.index(machine)
        os.environ.update(torchrun_environment(rank=rank, local_rank=local_rank, world_size=len(machines)))
        folder = project.folder / machine
        try:
            result = project.run(overrides | {"run.cache_dir": str(folder / "cache")}, out=folder / "out")
        except PretrainError as error:
            result = error
        project.write(f"result-{rank}", pickle.dumps(result))

    def run(machines, overrides, by_machine=None):
        with ExitStack() as stack:
            ranks = [
                stack.enter_context(Fork(run_rank, rank, machines, overrides | (by_machine or {}).get(machine, {})))
                for rank, machine in enumerate(machines)
            ]
            assert [process.wait() for process in ranks] == [0] * len(machines)
        return [pickle.loads((project.folder / f"result-{rank}").read_bytes()) for rank in range(len(machines))]

    return run


def test_machines_share_no_files_and_read_as_far_as_the_first(project, run_on_machines, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.data.prepare.READING_SHARE", 1e-9)
    monkeypatch.setattr(from_files, "CHUNK_CHARACTERS", 2000)
    builds = record_calls(project, monkeypatch, from_files.FileCorpus, "_build")
    overrides = SMALL | SGD | {"run.max_minutes": 60}
    run_on_machines("abb", overrides | {"run.max_steps": 2})
    first, *others = run_on_machines("abb", overrides)
    assert (first["corpus"]["partial"], first["workers"], others) == (True, 3, [first, first])
    assert builds() == [0, 1] and not (project.folder / "b/out").exists()
    project.run(overrides | {"run.accumulate": 3, "run.max_steps": 2})
    project.run(overrides | {"run.accumulate": 3})
    assert_alike(project.folder / "a/out", project.out)


def test_a_teacher_reads_once_on_each_machine(project, run_on_machines, monkeypatch):
    for module in (target_cache, target_writer):
        monkeypatch.setattr(module, "CHUNK_WORDS", 128)
    teacher = objective("Teacher", model=save_tiny(project.folder / "teacher", "wordpiece"), width=8, precision="fp32")
    overrides = SMALL | SGD | teacher | {"run.max_steps": 2, "run.threads": 1}
    reads = record_calls(project, monkeypatch, encoder.Encoder, "states")
    first, *_ = run_on_machines("aab", overrides)
    assert (first["corpus"]["teacher_words"], reads()) == (3 * 128, [0, 0, 0, 2, 2, 2])
    project.run(overrides | {"run.accumulate": 3})
    assert_alike(project.folder / "a/out", project.out)


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("run.max_steps", 5, "run.max_steps was None, and is now 5"),
        ("paths.raw_text", "other.jsonl", "the corpus: it had 60 texts"),
        ("paths.raw_text", "missing.jsonl", "Worker 1: "),
    ],
)
def test_machines_that_differ_are_refused(project, run_on_machines, monkeypatch, setting, value, message):
    monkeypatch.chdir(project.write("other.jsonl", json_lines(make_texts(50))).parent)
    first, second = run_on_machines("ab", SMALL, by_machine={"b": {setting: value}})
    assert message in str(first)
    assert [(error.exit_status, error.is_duplicate) for error in (first, second)] == [(2, False), (2, True)]


@pytest.mark.parametrize("other", [None, "other.jsonl"])
def test_only_rank_0s_test_corpus_counts(project, run_on_machines, monkeypatch, other):
    """It is no part of a run's identity, so the machines' corpora are never compared."""
    monkeypatch.chdir(project.write("other.jsonl", json_lines(["zz qq xx"] * 300)).parent)
    monkeypatch.setattr(sampler, "_VALID_BATCH_WORDS", 100)
    overrides = SMALL | SGD | {"run.test": str(project.corpus), "run.max_steps": 2}
    first, second = run_on_machines("ab", overrides, by_machine={"b": {"run.test": other}})
    alone = project.run(overrides | {"run.accumulate": 2})
    assert first == second
    assert first["test"]["loss"] == roughly(alone["test"]["loss"])


def test_a_launchers_variables_that_are_there_for_other_reasons(project, torchrun_environment, monkeypatch):
    for name, value in (
        torchrun_environment(rank=0, local_rank=0, world_size=2) | {"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}
    ).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(timeouts, "RENDEZVOUS", 0.5)
    with pytest.raises(PretrainError, match="unset WORLD_SIZE"):
        project.run(SMALL)
    monkeypatch.delenv("LOCAL_RANK")
    assert project.run(SMALL)["workers"] == 1


def test_only_rank_0_prints(project, torchrun_environment):
    with ExitStack() as stack:
        ranks = []
        for rank in range(2):
            env = torchrun_environment(rank=rank, local_rank=rank, world_size=2) | {"CUDA_VISIBLE_DEVICES": ""}
            ranks.append(
                stack.enter_context(start_program(*training_arguments(project, "--run.precision", "fp32"), env=env))
            )
        first, second = (program.wait() for program in ranks)
    assert (first.returncode, second.returncode, second.stdout, second.stderr) == (0, 0, "", "")
    assert "on 2 workers" in first.stdout and "Finished (max_epochs)" in first.stdout
