"""A language model behind OpenAI's chat API, as `openai:MODEL`. Only `client` imports the `openai` package.

prompts  what it is asked, and checking what it answers
client   requests, and what their errors mean
model    annotating with it
"""

from collections.abc import Sequence

from ....config.trained import CHAT_PREFIX, is_chat_model
from ....errors import ConfigError
from ..base import CLASSIFIERS, Offer
from .model import ChatModel, word_limit

__all__ = ["ChatModel", "offer_chat", "word_limit"]


def offer_chat(name: str, labels: Sequence[str], encoding: str | None) -> Offer | None:
    if not is_chat_model(name):
        return None
    if not name.removeprefix(CHAT_PREFIX).strip():
        raise ConfigError(f"{name} needs the model's name after its colon, as the server lists it.")
    return Offer(factories=(*CLASSIFIERS, "ner"), is_remote=True, open=ChatModel)
