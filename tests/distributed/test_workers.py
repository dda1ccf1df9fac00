"""Several workers, as real processes on loopback.

Most are forked, which saves importing spaCy in each and lets a test plant a fault. The command's are spawned.
"""

import importlib.util
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist
from thinc.api import Config

import nlp_pretrain
from nlp_pretrain import ConfigError, InputError, Interrupted, PretrainError
from nlp_pretrain.checkpoint import manager
from nlp_pretrain.data import from_files, from_reader
from nlp_pretrain.data import sampler as order
from nlp_pretrain.distributed import child, gpus
from nlp_pretrain.distributed import process_group as group
from nlp_pretrain.distributed import rendezvous as meeting
from nlp_pretrain.distributed.environment import LAUNCHER_VARIABLES
from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
from nlp_pretrain.events import StepFinished, TrainingStarted
from nlp_pretrain.optim.schedules import Scheduler
from nlp_pretrain.teacher import encoder
from nlp_pretrain.teacher import target_cache as lesson
from nlp_pretrain.teacher import target_writer as reading
from nlp_pretrain.utils.signals import DeferredSignals

from ..support import CONFIG, CUSTOM_CODE, ENCODE, interrupt, json_lines, make_texts, mix, objective, outcome, tensors
from ..teacher.test_teacher import save_tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks processes that have loaded torch")

OPTIMIZER = "pretraining.optimizer"
# 11 batches in an epoch, so the last step is ragged for two workers and for three.
SMALL = {"pretraining.batcher.size": 60, "pretraining.max_epochs": 2, "run.precision": "fp32"}
TWO = SMALL | {"run.workers": 2}
ENDLESS = TWO | {"pretraining.max_epochs": 10_000, "run.keep_last": 0}
# Adam would hide a gradient of the wrong size.
DESCENT = {f"{OPTIMIZER}.@optimizers": "nlp_pretrain.SGD.v1", f"{OPTIMIZER}.grad_clip": 0}


@pytest.fixture(autouse=True)
def forked(monkeypatch):
    monkeypatch.setattr(child, "START_METHOD", "fork")
    # OpenMP's threads, which another test may have started, don't survive a fork.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    assert not multiprocessing.active_children()


def plant(monkeypatch, owner, name, rank, act, call=None):
    """Have a worker `act` before each call of a function, or before one."""
    original, calls = getattr(owner, name), []

    def planted(*arguments, **options):
        if dist.is_initialized() and rank in (None, dist.get_rank()):
            calls.append(name)
            if call in (None, len(calls)):
                act()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, planted)


def count_calls(project, monkeypatch, owner, name):
    """Gives a function for the ranks that have made the calls."""
    path = project.write(f"calls-of-{name}", "")

    def note():
        with path.open("a") as file:
            file.write(f"{dist.get_rank()} ")

    plant(monkeypatch, owner, name, None, note)
    return lambda: sorted(map(int, path.read_text().split()))


def send_self(number):
    return lambda: os.kill(os.getpid(), number)


def roughly(value):
    return pytest.approx(value, rel=1e-4) if isinstance(value, float) else value


def assert_alike(folder, other):
    (weights, log, _), (other_weights, other_log, _) = outcome(folder), outcome(other)
    assert weights.keys() == other_weights.keys()
    for name in weights:
        for own, others in zip(tensors(weights[name]), tensors(other_weights[name]), strict=True):
            np.testing.assert_allclose(own, others, atol=2e-5)
    assert log == [{key: roughly(value) for key, value in entry.items()} for entry in other_log]


def all_end(processes):
    def is_going(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 30
    while any(map(is_going, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_going, processes))


@pytest.mark.parametrize(
    ("workers", "accumulate", "more"),
    [
        (3, 1, DESCENT | {"run.valid_every_words": 300, "pretraining.n_save_every": 4}),
        (2, 2, DESCENT | {"run.engine": "generic", "run.prefetch": 2, "run.max_words": 1000}),
        (
            2,
            1,
            {f"{OPTIMIZER}.learn_rate.@schedules": "nlp_pretrain.WarmupDecay.v1", f"{OPTIMIZER}.learn_rate.peak": 1e-3},
        ),
    ],
)
def test_workers_give_what_accumulation_gives(project, monkeypatch, workers, accumulate, more):
    more = SMALL | more | {"run.valid": str(project.write("valid.jsonl", json_lines(make_texts(500, seed=1))))}
    more["run.test"] = str(project.corpus)
    builds = count_calls(project, monkeypatch, from_files.FileCorpus, "entry")
    summary = project.run(more | {"run.workers": workers, "run.accumulate": accumulate})
    alone = project.run(more | {"run.accumulate": workers * accumulate}, out=project.folder / "alone")
    assert_alike(project.out, project.folder / "alone")
    assert (summary["workers"], summary["threads"], alone["workers"]) == (workers, 1, 1)
    assert summary["test"]["loss"] == roughly(alone["test"]["loss"])
    assert builds() == [0, 0, 0]


def test_a_worker_masks_only_its_own_batches(project, monkeypatch):
    masked = count_calls(project, monkeypatch, order, "mask_batch")
    with project.parts(SMALL) as parts:
        assert len(list(parts.batches.epoch(0))) == 11
    project.run(TWO | {"pretraining.max_epochs": 1})
    # Each also has the probe, and the first has the one batch for validation.
    assert masked() == [0] * (6 + 2) + [1] * (5 + 1)


def test_all_skip_a_step_that_fails_in_one_and_all_roll_back(project, monkeypatch):
    train = CpuEngine.train

    def faulty(self, batch, scale):
        score = train(self, batch, scale)
        if batch.seed == seeds[3]:
            self._parameters.gradients[0] = np.nan
        return type(score)(score.loss * (100 if batch.seed == seeds[9] else 1), score.tokens)

    with project.parts(SMALL) as parts:
        seeds = [batch.seed for batch in parts.batches.epoch(0)]
    monkeypatch.setattr(CpuEngine, "train", faulty)
    project.run(TWO)
    assert "Skipped step 1" in project.warnings and "spiked at step 4" in project.warnings
    project.run(SMALL | {"run.accumulate": 2}, out=project.folder / "alone")
    assert_alike(project.out, project.folder / "alone")


def test_the_first_workers_clock_is_everyones(project, monkeypatch):
    def race():
        real = time.perf_counter
        time.perf_counter = lambda: real() + 1000

    plant(monkeypatch, CpuEngine, "train", 1, race, call=2)
    plant(monkeypatch, CpuEngine, "train", 0, race, call=5)
    summary = project.run(ENDLESS | {"run.max_minutes": 10, "run.save_every_minutes": 5})
    assert (summary["stop_reason"], summary["steps"]) == ("max_minutes", 5)


def test_signals_save_once_and_resuming_is_exact(project, monkeypatch):
    project.run(TWO, out=project.folder / "whole")
    with monkeypatch.context() as patch:
        plant(patch, CpuEngine, "train", 1, send_self(signal.SIGTERM), call=3)
        with pytest.raises(Interrupted, match="The state is saved") as caught:
            project.run(TWO)
    assert (caught.value.exit_status, len(list(project.out.glob("state/*")))) == (143, 1)
    assert json.loads((project.out / "summary.json").read_text())["steps"] == 3
    project.run(TWO)
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert project.run(TWO)["stop_reason"] == "max_epochs" and project.events[-1].text.startswith("python -m spacy")
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_a_signal_to_the_parent_saves_and_another_number_of_workers_continues(project):
    interrupt(project, 2, ENDLESS)
    stopped = json.loads((project.out / "summary.json").read_text())
    assert stopped["stop_reason"] == "interrupted"
    summary = project.run(ENDLESS | {"run.workers": 3, "run.max_steps": stopped["steps"] + 2})
    assert (summary["run"], summary["workers"]) == (stopped["run"], 3)
    assert sum(isinstance(event, StepFinished) for event in project.events) == 2


@pytest.mark.parametrize(
    ("rank", "mishap", "told"),
    [
        (1, lambda: 1 / 0, r"(?s)Worker 1 failed:.*test_workers.py.*ZeroDivisionError"),
        (1, send_self(signal.SIGKILL), "Worker 1 was killed by signal 9"),
        (0, send_self(signal.SIGKILL), "Worker 0 was killed by signal 9"),
        (1, send_self(signal.SIGSTOP), "Worker 1 has not answered for 3 seconds"),
        (0, lambda: time.sleep(600), r"(?s)Worker 0 has been stuck for 3 seconds.*time.sleep\(600\)"),
        (None, send_self(signal.SIGSTOP), "No worker has answered"),
    ],
)
def test_a_worker_that_fails_ends_the_run_and_the_run_continues(project, monkeypatch, rank, mishap, told):
    plant(monkeypatch, Scheduler, "update", rank, mishap, call=9)
    with pytest.raises(PretrainError, match=told) as caught:
        project.run(TWO | {"run.hang_seconds": 3})
    assert caught.value.exit_status == 1
    if rank == 1:
        assert "Error: Worker" in (project.out / "run.log").read_text()
    summary = project.run(SMALL)
    assert (summary["epochs"], summary["words"]) == (2, 2 * project.log[0]["nr_word"])
    assert any("Continuing the run" in getattr(event, "text", "") for event in project.events)


def test_long_work_is_no_hang(project, monkeypatch):
    plant(monkeypatch, from_reader, "encode", 0, lambda: time.sleep(4), call=1)
    plant(monkeypatch, manager, "write_checkpoint", 0, lambda: time.sleep(4), call=1)
    plant(monkeypatch, CpuEngine, "evaluate", 1, lambda: time.sleep(0.5))
    monkeypatch.setattr(order, "_VALID_BATCH_WORDS", 20)
    reads = count_calls(project, monkeypatch, from_reader, "_docs")
    overrides = {"corpora.pretrain.@readers": "test.Lines.v1", "run.valid_share": 0.3, "pretraining.max_epochs": 1}
    summary = project.run(TWO | overrides | {"run.hang_seconds": 3}, code_paths=[CUSTOM_CODE])
    assert (summary["stop_reason"], reads()) == ("max_epochs", [0])


def test_workers_end_with_a_parent_that_is_killed(project):
    context = multiprocessing.get_context("fork")
    is_training = context.Event()
    options = {"observe": lambda event: isinstance(event, StepFinished) and is_training.set()}
    parent = context.Process(target=project.run, args=[ENDLESS], kwargs=options)
    parent.start()
    assert is_training.wait(60)
    workers = psutil.Process(parent.pid).children()
    addresses = {each.laddr.ip for worker in workers for each in worker.net_connections() if each.status == "LISTEN"}
    parent.kill()
    parent.join()
    assert (len(workers), all_end(workers), addresses) == (2, True, {"127.0.0.1"})


def test_what_workers_refuse(project, monkeypatch):
    with pytest.raises(ConfigError, match="shim"):
        project.run(TWO | {f"{ENCODE}.@architectures": "test.ShimEncoder.v1"}, code_paths=[CUSTOM_CODE])
    project.write("out/model0.bin", "another run's")
    with pytest.raises(InputError, match=r"^\S+ holds the weights of another run"):
        project.run(TWO)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[distributed\]'"):
        project.run(TWO)


@pytest.mark.parametrize(
    ("gpu_id", "count", "expected"),
    [(None, 2, 1), (None, 1, -1), (None, 0, -1), (-1, 2, -1), (2, 4, 3), (1, 2, "GPUs 1 to 2"), (0, 0, "NCCL")],
)
def test_the_gpu_that_a_machines_second_worker_takes(monkeypatch, gpu_id, count, expected):
    monkeypatch.setattr(gpus, "_usable_gpus", lambda: count)
    monkeypatch.setattr(gpus, "_sees_a_gpu", lambda: count > 0)
    used, events = [], []
    group = SimpleNamespace(
        rank=3, local_main_rank=2, local_world_size=2, all_gather_object=lambda value: [value] * 4, use_gpu=used.append
    )
    if isinstance(expected, str):
        with pytest.raises(ConfigError, match=expected):
            gpus.select_gpu(gpu_id, group, events.append)
    else:
        assert gpus.select_gpu(gpu_id, group, events.append) == expected
        assert (used, len(events)) == ([expected] * (expected >= 0), count == 1)


def test_gpus_that_workers_cannot_use_are_not_passed_over_in_silence(project, monkeypatch):
    monkeypatch.setattr(gpus, "_usable_gpus", int)
    monkeypatch.setattr(gpus, "count_gpus", lambda: 2)
    project.run(TWO | {"run.max_steps": 1}, gpu_id=None)
    assert "has a GPU, but all workers use CPUs" in project.warnings


@pytest.fixture
def two_emulated(emulated, monkeypatch):
    """Two emulated GPUs, with Gloo in NCCL's place."""
    ones, new_group = torch.ones, dist.new_group
    emulated.cuda.runtime.getDeviceCount = lambda: 2
    monkeypatch.setattr(gpus, "_usable_gpus", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", int)
    monkeypatch.setattr(torch, "ones", lambda size, device: ones(size))
    monkeypatch.setattr(dist, "new_group", lambda backend, timeout: new_group(timeout=timeout))
    monkeypatch.setattr(group, "_cupys_stream", nullcontext)


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def two_gpus(request, monkeypatch):
    if request.param == "emulated":
        request.getfixturevalue("two_emulated")
    elif gpus._usable_gpus() < 2:
        pytest.skip("needs two GPUs, CuPy and torch with NCCL")
    else:
        monkeypatch.setattr(child, "START_METHOD", "spawn")


def test_workers_on_gpus_give_what_accumulation_gives(project, two_gpus):
    overrides = SMALL | DESCENT | {"run.precision": "fp32", "run.engine": "fused"}
    project.run(overrides | {"run.accumulate": 2}, project.folder / "alone", gpu_id=0)
    project.run(overrides | TWO, gpu_id=None)
    assert [event.gpu_id for event in project.events if isinstance(event, TrainingStarted)] == [0]
    assert_alike(project.out, project.folder / "alone")


def test_workers_on_gpus_skip_the_same_steps_in_fp16(project, two_gpus):
    overrides = SMALL | mix({"a": 1000}, a=("Words", {"n_words": 20, "n_endings": 5})) | {"run.precision": "fp16"}
    project.run(overrides | {"run.accumulate": 2}, project.folder / "alone", gpu_id=0)
    alone = project.warnings
    project.run(TWO | overrides, gpu_id=0)
    assert project.warnings == alone and alone.startswith("Skipped step 0:")


def no_shared_memory():
    raise RuntimeError("NCCL error: System call (e.g. socket, malloc) failed. Last error:\nNo room in /dev/shm")


@pytest.mark.parametrize(
    ("mishap", "told"),
    [(no_shared_memory, "No room in /dev/shm"), (lambda: time.sleep(600), "(?s)stuck for 2 seconds.*use_gpu")],
)
def test_gpus_that_cannot_connect_end_the_run_before_the_corpus_is_read(
    project, two_emulated, monkeypatch, mishap, told
):
    plant(monkeypatch, dist, "all_reduce", None, mishap)
    with pytest.raises(PretrainError, match=told):
        project.run(TWO | {"run.hang_seconds": 2}, gpu_id=0)
    assert not project.cache.exists()


def test_waiting_on_a_gpu_for_a_silent_worker_names_that_worker(project, monkeypatch):
    def stop_soon():
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGSTOP)

    plant(monkeypatch, Scheduler, "update", 0, lambda: time.sleep(600), call=2)
    plant(monkeypatch, Scheduler, "update", 1, stop_soon, call=2)
    with pytest.raises(PretrainError, match="Worker 1 has not answered"):
        project.run(TWO | {"run.hang_seconds": 3})


@pytest.fixture
def launcher():
    """The environment that torchrun gives a worker, with its store listening on loopback only."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())

    def environment(rank, local_rank, size):
        values = map(str, [rank, local_rank, size, "127.0.0.1", store.port])
        agent = {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RUN_ID": "test", "GLOO_SOCKET_IFNAME": "lo"}
        return dict(zip(LAUNCHER_VARIABLES, values, strict=True)) | agent

    return environment


def run_on_machines(project, launcher, machines, overrides, own=None):
    """Each worker's summary or error. `machines` has each worker's machine, which has a cache and an OUT of its own."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def work(rank, machine):
        os.environ.update(launcher(rank, rank - machines.index(machine), len(machines)))
        place = project.folder / machine
        settings = overrides | {"run.cache_dir": str(place / "cache")} | (own or {}).get(machine, {})
        try:
            results.put((rank, project.run(settings, out=place / "out")))
        except PretrainError as error:
            results.put((rank, error))

    processes = [context.Process(target=work, args=rank_info) for rank_info in enumerate(machines)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * len(machines)
    return [result for _, result in sorted(results.get() for _ in machines)]


def test_machines_share_no_files_and_read_as_far_as_the_first(project, launcher, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.data.prepare.READING_SHARE", 1e-9)
    monkeypatch.setattr(from_files, "CHUNK_CHARACTERS", 2000)
    builds = count_calls(project, monkeypatch, from_files.FileCorpus, "_build")
    overrides = SMALL | DESCENT | {"run.max_minutes": 60}
    run_on_machines(project, launcher, "abb", overrides | {"run.max_steps": 2})
    first, *others = run_on_machines(project, launcher, "abb", overrides)
    assert (first["corpus"]["partial"], first["workers"], others) == (True, 3, [first, first])
    assert builds() == [0, 1] and not (project.folder / "b/out").exists()
    project.run(overrides | {"run.accumulate": 3, "run.max_steps": 2})
    project.run(overrides | {"run.accumulate": 3})
    assert_alike(project.folder / "a/out", project.out)


def test_a_teacher_reads_once_on_each_machine(project, launcher, monkeypatch):
    for module in (lesson, reading):
        monkeypatch.setattr(module, "CHUNK_WORDS", 128)
    teacher = objective("Teacher", model=save_tiny(project.folder / "teacher", "wordpiece"), width=8, precision="fp32")
    overrides = SMALL | DESCENT | teacher | {"run.max_steps": 2, "run.threads": 1}
    reads = count_calls(project, monkeypatch, encoder.Encoder, "states")
    first, *_ = run_on_machines(project, launcher, "aab", overrides)
    assert (first["corpus"]["teacher_words"], reads()) == (3 * 128, [0, 0, 0, 2, 2, 2])
    project.run(overrides | {"run.accumulate": 3})
    assert_alike(project.folder / "a/out", project.out)


@pytest.mark.parametrize(
    ("setting", "value", "told"),
    [
        ("run.max_steps", 5, "run.max_steps was None, and is now 5"),
        ("paths.raw_text", "other.jsonl", "the corpus: it had 60 texts"),
        ("paths.raw_text", "missing.jsonl", "Worker 1: "),
    ],
)
def test_machines_that_differ_are_refused(project, launcher, monkeypatch, setting, value, told):
    monkeypatch.chdir(project.write("other.jsonl", json_lines(make_texts(50))).parent)
    first, second = run_on_machines(project, launcher, "ab", SMALL, own={"b": {setting: value}})
    assert told in str(first)
    assert [(error.exit_status, error.is_echo) for error in (first, second)] == [(2, False), (2, True)]


def test_a_launchers_variables_that_are_there_for_other_reasons(project, launcher, monkeypatch):
    for name, value in (launcher(0, 0, 2) | {"SLURM_NTASKS": "2", "SLURM_PROCID": "0"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(meeting, "JOIN_SECONDS", 1)
    with pytest.raises(PretrainError, match="unset WORLD_SIZE"):
        project.run(SMALL)
    monkeypatch.delenv("LOCAL_RANK")
    assert project.run(SMALL)["workers"] == 1


def test_a_launchers_late_copy_of_a_signal_does_not_kill_a_worker_that_has_saved():
    copies, before = [], signal.signal(signal.SIGTERM, lambda *_: copies.append("reached the earlier handler"))
    try:
        with DeferredSignals(counts_twice=False):
            signal.raise_signal(signal.SIGTERM)
            (relay := threading.Timer(0.05, send_self(signal.SIGTERM))).start()
        relay.join()
        assert not copies
    finally:
        signal.signal(signal.SIGTERM, before)


def test_python_passes_a_config_object(project):
    config = Config().from_str(CONFIG, interpolate=False)
    summary = nlp_pretrain.pretrain(config, project.out, overrides=project.overrides(TWO))
    assert summary == json.loads((project.out / "summary.json").read_text()) and summary["workers"] == 2


def test_the_command_with_a_piped_config_and_a_signal_to_its_group(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    schedule = f"--{OPTIMIZER}.learn_rate.@schedules", "test.Signalling.v1"
    command = project.command("--run.workers", 2, "--pretraining.max_epochs", 10_000, "--code", CUSTOM_CODE, *schedule)
    command[command.index(str(project.config))] = "-"
    with project.config.open() as config:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        parent = subprocess.Popen(command, stdin=config, start_new_session=True, **options)
    with parent:
        assert any("on 2 workers with 1 CPU thread each" in line for line in parent.stdout)
        assert any(line.split()[:1] == ["0"] for line in parent.stdout)
        workers = psutil.Process(parent.pid).children()
        os.killpg(parent.pid, signal.SIGINT)
        said = parent.stdout.read()
    assert (parent.returncode, said.count("The state is saved"), "Traceback" in said) == (130, 1, False)
    assert all_end(workers)


def test_only_the_first_of_a_launchers_workers_prints(project, launcher, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    workers = [subprocess.Popen(project.command(), env=os.environ | launcher(n, n, 2), **options) for n in range(2)]
    first, second = (worker.communicate(timeout=120)[0] for worker in workers)
    assert ([worker.returncode for worker in workers], second) == ([0, 0], "")
    assert "on 2 workers" in first and "Finished (max_epochs)" in first
