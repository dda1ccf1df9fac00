"""Ranks that are spawned, as they are outside the tests, and so import everything themselves."""

import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from ..commands import TIMEOUT, have_exited, start_program, training_arguments, wait_until
from ..support import CONFIG, CUSTOM_CODE, posix_only

pytestmark = [pytest.mark.slow, posix_only]


def test_the_command_with_a_piped_config_and_a_signal_to_its_group(project):
    schedule = ["--pretraining.optimizer.learn_rate.@schedules", "test.Signalling.v1", "--code", CUSTOM_CODE]
    _, *arguments = training_arguments(project, "--run.workers", 2, "--pretraining.max_epochs", 10_000, *schedule)
    with start_program("-", *arguments, input=CONFIG, env={"CUDA_VISIBLE_DEVICES": ""}) as program:
        program.wait_until(lambda: re.search(r"^ +0 ", program.output(), re.MULTILINE))
        children = psutil.Process(program.pid).children()
        os.killpg(program.pid, signal.SIGINT)
        result = program.wait()
        wait_until(lambda: have_exited(children))
    assert "on 2 workers with 1 CPU thread each" in result.stdout
    output = result.stdout + result.stderr
    assert (result.returncode, output.count("The state is saved"), "Traceback" in output) == (130, 1, False)


def test_a_script_needs_no_main_guard_and_its_observer_gets_the_events(project):
    ranks = """
from nlp_pretrain.events import Notice

def run_rank(rank_info, emit, on_error):
    emit(Notice(f"rank {rank_info.rank}"))
    return {"rank": rank_info.rank}
"""
    script = """
from nlp_pretrain.distributed.launcher import spawn_ranks
from ranks import run_rank

events = []
result = spawn_ranks(run_rank, world_size=2, hang_seconds=40, observer=events.append)
print(result, sorted(event.text for event in events))
"""
    project.write("ranks.py", ranks)
    command = [sys.executable, project.write("script.py", script)]
    # If it times out, the script is killed, and its ranks end with it.
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT)
    assert (result.stdout, result.stderr) == ("{'rank': 0} ['rank 0', 'rank 1']\n", "")
