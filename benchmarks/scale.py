"""How memory and tokenising scale: a corpus, then ten times its text with five times its vocabulary. Linux only.

Memory is the peak of the anonymous memory of the command and its tokenizer processes together, so the
cache's mapped pages, which the system can drop, are left out.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from common import ENVIRONMENT, our_command, print_machine, print_table, read_lines

from nlp_pretrain.utils.processes import available_cpus


def enlarge(corpus: Path, target: Path) -> None:
    """Ten copies, in five dialects that each end their words differently."""
    texts = [json.loads(line)["text"] for line in read_lines(corpus)]
    with target.open("w", encoding="utf-8") as file:
        for ending in ["", "qa", "qe", "qi", "qo"] * 2:
            for text in texts:
                file.write(json.dumps({"text": re.sub(r"(?<=\w\w)\b(?!['’])", ending, text)}) + "\n")


def anonymous_megabytes(pid: int) -> float:
    with suppress(OSError, TypeError):
        own = re.search(r"Pss_Anon:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]
        children = [word for path in Path(f"/proc/{pid}/task").glob("*/children") for word in path.read_text().split()]
        return int(own) / 1024 + sum(anonymous_megabytes(int(child)) for child in children)
    return 0.0


def measure(config: Path, corpus: Path, work: Path, threads: int, *options: object) -> tuple[list[str], float]:
    output, cache = work / "out", work / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    command = our_command(config, output, corpus, cache, "--run.threads", threads, *options)
    peak = 0.0
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, anonymous_megabytes(process.pid))
            time.sleep(0.1)
    if process.returncode:
        sys.exit("nlp-pretrain failed")
    summary = json.loads((output / "summary.json").read_text())
    words, seconds = summary["corpus"]["words"], summary["prepare_seconds"]
    vocabulary = next(cache.glob("corpus-*/string_ends")).stat().st_size // 16
    return [f"{words:,}", f"{vocabulary:,}", str(threads), f"{seconds:.1f}", f"{words / seconds:,.0f}"], peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSON lines, plain or gzipped")
    parser.add_argument("config", type=Path)
    args = parser.parse_args()
    print_machine()
    cpus, one_epoch, one_step = available_cpus(), ("--pretraining.max_epochs", 1), ("--run.max_steps", 1)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        enlarge(args.corpus, large := work / "large.jsonl")
        # Compiles the kernels, if this installation has not.
        measure(args.config, args.corpus, work, cpus, *one_step)
        small_row, small_peak = measure(args.config, args.corpus, work, cpus, *one_epoch)
        large_row, large_peak = measure(args.config, large, work, cpus, *one_epoch)
        serial_row, _ = measure(args.config, large, work, 1, *one_step)
    print_table(
        ["words", "distinct words", "threads", "preparation, s", "words/s", "peak MB over an epoch"],
        [
            [*small_row, f"{small_peak:.0f}"],
            [*large_row, f"{large_peak:.0f} ({large_peak / small_peak - 1:+.0%})"],
            [*serial_row, ""],
        ],
    )


if __name__ == "__main__":
    main()
