"""Annotating with a language model: several requests at a time, and none twice."""

import json
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NoReturn

from spacy.tokens import Doc

from ....config.cache_kinds import ANSWERS_KIND
from ....config.schema import TeacherSettings
from ....config.trained import CHAT_PREFIX
from ....data.text_cache import TextCache
from ....errors import ConfigError, MissingExtra, PretrainError, install_extra
from ....events import Notice, RunWarning
from ....utils.files import digest
from ..base import Chunks, Model, ModelRequest, outputs_of
from .prompts import BadAnswer, Prompt

_DEFAULT_MAX_WORDS = 200_000
# Fewer answers can't show that most are bad, unless they are all that there are.
_MIN_JUDGED = 20
_BYTES_PER_TOKEN = 4


def word_limit(settings: TeacherSettings) -> int:
    return settings.max_words or _DEFAULT_MAX_WORDS


class ChatModel(Model):
    def __init__(self, request: ModelRequest) -> None:
        if len(request.labels) < 1 + (request.factory == "textcat"):
            raise ConfigError(f"{request.name} must be told its labels, as in --labels billing,delivery.")
        try:
            from .client import ChatClient
        except ImportError:
            raise MissingExtra(f"{request.name} needs the openai package.\n{install_extra('openai')}") from None
        self.nlp, self.labels = request.nlp, list(request.labels)
        self.outputs = outputs_of(request.factory, self.labels, has_scores=False)
        self._request = request
        self._prompt = Prompt(request.factory, request.labels, request.examples)
        self._client = ChatClient(request.name.removeprefix(CHAT_PREFIX), self._prompt.schema)
        self.fingerprint = digest(request.name, self._prompt.messages(""), self._prompt.schema)
        self.origin = {"name": request.name, "revision": None, "digest": self.fingerprint, "license": None}
        # Two servers may each have a model of this name.
        self.setup = digest(self._client.address)
        self._answers = TextCache(request.run.cache_dir, ANSWERS_KIND, [self.fingerprint, self.setup])
        self._n_answers = self._n_sent = 0
        # By the text's digest.
        self._problems: dict[str, str] = {}

    def preview(self, texts: Chunks) -> None:
        limit = word_limit(self._request.run.teacher)
        chunks, words = [], 0
        for chunk in texts:
            chunks.append(chunk)
            if (words := words + sum(map(len, chunk))) > limit:
                raise ConfigError(
                    f"The input has over {limit:,} words, which is all that run.teacher.max_words lets a language "
                    "model be sent. Nothing has been sent.\nRaise that setting, or give fewer texts."
                )
        self.announce(chunks)

    def announce(self, chunks: Chunks) -> None:
        """Say what may be sent, and where."""
        docs = {digest(doc.text): doc for chunk in chunks for doc in chunk if doc.text.strip()}
        known = self._answers.find(docs)
        new = [doc for key, doc in docs.items() if key not in known]
        prompt = len(json.dumps([self._prompt.messages(""), self._prompt.schema], ensure_ascii=False).encode())
        tokens = (prompt * len(new) + sum(len(doc.text.encode()) for doc in new)) // _BYTES_PER_TOKEN
        cached = f" The answers for {len(known):,} more are in the cache" * bool(known)
        self._request.emit(
            Notice(
                f"Sending up to {len(new):,} texts of {sum(map(len, new)):,} words to {self._client.address}, "
                f"for {self._request.name}: about {float(f'{tokens:.2g}'):,.0f} tokens with the prompts.{cached}"
            )
        )

    def annotate(self, docs: Sequence[Doc]) -> list[Doc]:
        by_text: dict[str, list[Doc]] = {}
        for doc in docs:
            if doc.text.strip():
                by_text.setdefault(digest(doc.text), []).append(doc)
        known = self._answers.find(by_text)
        for key, reply in known.items():
            self._take(key, by_text[key], *json.loads(reply))
        pending = [key for key in reversed(by_text) if key not in known]
        limit = self._request.run.teacher.parallel_requests
        running: dict[Future[tuple[str, str]], str] = {}
        has_failed = self._is_failing(_MIN_JUDGED)
        # On an error, it waits for the requests that are under way, so that their answers are kept.
        with ThreadPoolExecutor(limit) as threads:
            while running or (pending and not has_failed):
                # The first goes alone, to find out whether the key is right, and what the server takes.
                while pending and not has_failed and len(running) < (limit if self._n_sent else 1):
                    key = pending.pop()
                    running[threads.submit(self._ask, key, by_text[key][0].text)] = key
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    key = running.pop(future)
                    self._take(key, by_text[key], *future.result())
                    self._n_sent += 1
                has_failed |= self._is_failing(_MIN_JUDGED)
        if has_failed:
            self._fail()
        return list(docs)

    def finish(self) -> None:
        if self._is_failing(1):
            self._fail()
        if self._problems:
            self._request.emit(RunWarning(f"{self._describe_problems()} Those texts are left unannotated."))

    def close(self) -> None:
        self._client.close()
        self._answers.close()

    def _ask(self, key: str, text: str) -> tuple[str, str]:
        reply = self._client.ask(self._prompt.messages(text))
        self._answers.add({key: json.dumps(reply).encode()})
        return reply

    def _take(self, key: str, docs: Sequence[Doc], content: str, problem: str) -> None:
        self._n_answers += 1
        try:
            for doc in () if problem else docs:
                self._prompt.apply(content, doc)
        except BadAnswer as error:
            problem = str(error)
        if problem:
            self._problems[key] = problem

    def _is_failing(self, min_answers: int) -> bool:
        return self._n_answers >= min_answers and 2 * len(self._problems) > self._n_answers

    def _fail(self) -> NoReturn:
        # Otherwise they would stop every later run, even once the server is mended.
        self._answers.remove(self._problems)
        raise PretrainError(f"{self._describe_problems()}\nUse a more capable model, or describe the labels in a file.")

    def _describe_problems(self) -> str:
        causes = "; ".join(f"{count:,} {cause}" for cause, count in Counter(self._problems.values()).most_common(5))
        return (
            f"{len(self._problems):,} of {self._n_answers:,} answers of {self._request.name} can't be used: {causes}."
        )
