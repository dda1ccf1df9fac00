"""Requests to a server with OpenAI's chat API, through the official client, which retries what may pass."""

import os
import threading
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import openai

from ....errors import ConfigError, PretrainError, brief
from .prompts import Message

_KEY, _ADDRESS = "OPENAI_API_KEY", "OPENAI_BASE_URL"
# The client waits as long as a server asks, within its own limit, or else from half a second up to 8.
_RETRIES = 8
_TIMEOUT_SECONDS = 300
# With the text's own length, it stops a model that never ends its answer.
_REPLY_TOKENS = 1024
# The same for a model that reasons before it answers, which counts towards the limit.
_REASONING_TOKENS = 8192
_TEXT_ERRORS = ("context_length", "context length", "context size", "too long", "content_filter", "content_policy")
_KEPT = "The answers so far are kept, so the same command goes on from them."


class Reply(NamedTuple):
    content: str
    # Why there is no content to use, or else empty.
    problem: str = ""


_REFUSED_TEXT = Reply("", "the server refused the text, for its length or content")


class ChatClient:
    def __init__(self, model: str, schema: dict[str, Any]) -> None:
        self._model = model
        self._key = os.environ.get(_KEY, "").strip()
        address = os.environ.get(_ADDRESS, "").strip()
        if not (self._key or address):
            raise ConfigError(f"Set {_KEY} to your key or, for a server of your own, {_ADDRESS} to its address.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError(f"{_KEY} has a character that no key has. Copy it again.")
        if address and not address.lower().startswith(("http://", "https://")):
            raise ConfigError(f"{_ADDRESS} must start with http:// or https://, as in http://localhost:8080/v1.")
        # The client needs some key, and a local server none.
        self._client = openai.OpenAI(
            api_key=self._key or "none",
            base_url=address or "https://api.openai.com/v1",
            max_retries=_RETRIES,
            timeout=_TIMEOUT_SECONDS,
        )
        parts = urlsplit(str(self._client.base_url))
        # With no password or query, either of which may be a key.
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        formats = (
            {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}},
            {"type": "json_object"},
        )
        # What is asked for, best first. The first is dropped whenever the server refuses it.
        self._options: dict[str, list[Any]] = {
            "response_format": list(formats),
            "temperature": [0],
            "max_tokens": [_REPLY_TOKENS],
        }
        self._has_answered = False
        self._lock = threading.Lock()

    def ask(self, messages: list[Message]) -> Reply:
        """A problem that other texts would have too is raised."""
        while True:
            with self._lock:
                options = {name: values[0] for name, values in self._options.items() if values}
            limit = options.get("max_tokens")
            length = {"max_tokens": limit + len(messages[-1]["content"]) // 2} if limit else {}
            try:
                request: Any = {"model": self._model, "messages": messages, **options, **length}
                completion = self._client.chat.completions.create(**request)
            except (openai.BadRequestError, openai.UnprocessableEntityError, openai.InternalServerError) as error:
                said = self._quote(error)
                if any(words in said.lower() for words in _TEXT_ERRORS):
                    return _REFUSED_TEXT
                if not self._ask_for_less(options, said, is_refusal=error.status_code < 500):
                    if self._has_answered and error.status_code < 500:
                        return Reply("", f"the server refused the request ({said})")
                    raise self._explain(error) from None
            except (openai.APIError, ValueError) as error:
                if getattr(error, "status_code", None) == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                    return _REFUSED_TEXT
                raise self._explain(error) from None
            else:
                self._has_answered = True
                reply = self._reply(completion)
                if limit != _REPLY_TOKENS or not _ends_in_reasoning(completion.choices[0]):
                    return reply
                with self._lock:
                    self._options["max_tokens"] = [_REASONING_TOKENS]

    def close(self) -> None:
        self._client.close()

    def _ask_for_less(self, sent: dict[str, Any], said: str, *, is_refusal: bool) -> bool:
        """Whether there was something to give up. Reasoning models take no temperature, and many servers no schema."""
        named = [name for name in sent if name in said]
        is_about_format = "schema" in said or "grammar" in said or (is_refusal and not self._has_answered)
        if not (names := named or ["response_format"] * (is_about_format and "response_format" in sent)):
            return False
        with self._lock:
            if self._options[names[0]][:1] == [sent[names[0]]]:
                del self._options[names[0]][0]
        return True

    def _reply(self, completion: Any) -> Reply:
        if not (choices := getattr(completion, "choices", None)) or choices[0].message is None:
            raise ConfigError(f"What {self.address} answers is no chat completion. {_ADDRESS} usually ends in /v1.")
        reason, message = choices[0].finish_reason, choices[0].message
        if message.refusal or reason == "content_filter":
            return Reply("", "the model refused")
        if reason == "length":
            return Reply("", "cut off at the limit of its length")
        return Reply(self._without_key(message.content if isinstance(message.content, str) else ""))

    def _explain(self, error: Exception) -> PretrainError:
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            # The server's message may quote a part of the key.
            return ConfigError(
                f"{self.address} refuses the key in {_KEY} for {self._model} (status {error.status_code})."
            )
        if isinstance(error, openai.APIConnectionError):
            return PretrainError(
                f"{self.address} can't be reached. Check {_ADDRESS}, and that the server runs.\n{_KEPT}"
            )
        if isinstance(error, openai.RateLimitError):
            remedy = "Check your plan" if error.code == "insufficient_quota" else "Lower run.teacher.parallel_requests"
            return PretrainError(f"{self.address} limits the requests: {self._quote(error)}\n{remedy}. {_KEPT}")
        if isinstance(error, openai.InternalServerError):
            return PretrainError(f"{self.address} keeps failing: {self._quote(error)}\n{_KEPT}")
        return ConfigError(
            f"{self.address} can't answer as {self._model}: {self._quote(error)}\n"
            f"Check the model's name, and {_ADDRESS}, which usually ends in /v1."
        )

    def _quote(self, error: Exception) -> str:
        return brief(ValueError(self._without_key(str(error))), 300)

    def _without_key(self, text: str) -> str:
        """A short key is a placeholder, which may be any word."""
        return text.replace(self._key, "[key]") if len(self._key) > 7 else text


def _ends_in_reasoning(choice: Any) -> bool:
    """Whether it was cut off before its answer began. A server gives the reasoning apart, or leaves it in tags."""
    content = str(choice.message.content or "").strip()
    is_unanswered = not content or (content.startswith("<think>") and "</think>" not in content)
    return choice.finish_reason == "length" and is_unanswered
