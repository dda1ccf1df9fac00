"""Real tokens a second of masked language modelling: nlp-pretrain beside `transformers.Trainer`, in one run.

Both train one epoch of the same texts, in as many steps, with the same precision, dropout and threads. Real tokens are
the texts' subwords and special tokens, without padding. The first steps and all saving are left out of the time.
With --adapted, it also gives the loss of that model and of MODEL on the texts, by Transformers' own code.
"""

import argparse
import json
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from common import print_machine, print_table, read_lines

import nlp_pretrain
from nlp_pretrain.utils.processes import available_cpus

WARM_UP_STEPS = 2


def ours(model: str, texts: list[str], folder: Path, gpu_id: int) -> tuple[float, int, str]:
    """The share of the texts in a second, the number of steps, and the precision."""
    config = nlp_pretrain.init(folder / "config.cfg", source=model)
    overrides = {"pretraining.max_epochs": 1, "run.valid_share": 0, "run.report_every": 1, "run.cache_dir": folder}
    summary = nlp_pretrain.pretrain(config, folder / "out", texts=texts, overrides=overrides, gpu_id=gpu_id)
    reports = [json.loads(line) for line in (folder / "out" / "metrics.jsonl").read_text().splitlines()]
    first, last = reports[WARM_UP_STEPS - 1], reports[summary["steps"] - 2]
    share = (last["words"] - first["words"]) / summary["words"]
    return share / (last["seconds"] - first["seconds"]), summary["steps"], summary["precision"]


def peer(
    model: str, rows: list[dict[str, Any]], folder: Path, *, steps: int, precision: str, gpu_id: int, sort: bool
) -> float:
    """The share of the texts in a second."""
    times = []

    class Stopwatch(transformers.TrainerCallback):
        def on_step_end(self, *arguments: Any, **options: Any) -> None:
            times.append(time.perf_counter())

    size = math.ceil(len(rows) / steps)
    arguments = transformers.TrainingArguments(
        str(folder),
        num_train_epochs=1,
        per_device_train_batch_size=size,
        train_sampling_strategy="group_by_length" if sort else "random",
        use_cpu=gpu_id < 0,
        bf16=precision == "bf16",
        fp16=precision == "fp16",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    collator = transformers.DataCollatorForLanguageModeling(transformers.AutoTokenizer.from_pretrained(model))
    network = transformers.AutoModelForMaskedLM.from_pretrained(model)
    trainer = transformers.Trainer(network, arguments, collator, rows, callbacks=[Stopwatch()])  # type: ignore[arg-type]
    trainer.remove_callback(transformers.PrinterCallback)
    if sort:
        # Its batches differ in length, so all of them count.
        started = time.perf_counter()
        trainer.train()
        return 1 / (times[-1] - started)
    trainer.train()
    return (len(times) - 1 - WARM_UP_STEPS) * size / len(rows) / (times[-2] - times[WARM_UP_STEPS - 1])


def loss_of(model: str, rows: list[dict[str, Any]]) -> float:
    """With the stock collator's masks, the same for every model."""
    network = transformers.AutoModelForMaskedLM.from_pretrained(model).eval()
    collator = transformers.DataCollatorForLanguageModeling(transformers.AutoTokenizer.from_pretrained(model))
    torch.manual_seed(0)
    total = count = 0.0
    for start in range(0, len(rows), 16):
        batch = collator(rows[start : start + 16])
        masked = int((batch["labels"] >= 0).sum())
        with torch.no_grad():
            total, count = total + float(network(**batch).loss) * masked, count + masked
    return total / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSON lines")
    parser.add_argument("model")
    parser.add_argument("--texts", type=int, default=500)
    parser.add_argument("--gpu-id", type=int, default=-1)
    parser.add_argument("--adapted", help="a run's OUT/transformer, which has not seen these texts")
    options = parser.parse_args()
    print_machine()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(available_cpus())
    texts = [json.loads(line)["text"] for line in read_lines(options.corpus)[: options.texts]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    rows = [dict(tokenizer(text, truncation=True, max_length=256)) for text in texts]
    if options.adapted:
        print_table(
            ["model", "loss"], ([name, f"{loss_of(name, rows):.3f}"] for name in (options.model, options.adapted))
        )
        return
    tokens = sum(len(row["input_ids"]) for row in rows)
    with tempfile.TemporaryDirectory() as folder:
        own, steps, precision = ours(options.model, texts, Path(folder), options.gpu_id)
        rates = {"nlp-pretrain": own}
        for name, sort in (("`Trainer`", False), ("`Trainer`, grouped by length", True)):
            rates[name] = peer(
                options.model, rows, Path(folder), steps=steps, precision=precision, gpu_id=options.gpu_id, sort=sort
            )
    header = [f"{steps} steps, {precision}", "real tokens a second", "ours, times that"]
    print_table(header, ([name, f"{tokens * rate:,.0f}", f"{own / rate:.2f}"] for name, rate in rates.items()))


if __name__ == "__main__":
    main()
