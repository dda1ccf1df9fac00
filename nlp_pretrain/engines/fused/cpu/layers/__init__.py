"""The CPU's op for each layer spec. To add a layer, write its op beside these, and list it in a table here.

An op's `forward` runs nothing: it records the kernel calls of a shard's forward pass, and returns a function that
records those of the backward pass. The calls are replayed for many batches, so a kernel must read the number of rows
from `rows[0]`, and arrays come from `shard.buffers`. An op lists its parameters in `packed`, which `context.packer`
builds. `base.py` has the protocols, and `maxout_window.py` is a short example.

`linear` and `maxout` are building blocks that the ops share. `pieces` and `layer_norm` are a maxout's parts.
"""

from collections.abc import Callable
from typing import Any

from .....objectives import Targets
from ...specs import CharacterEmbed, HashEmbed, MaxoutWindow, MishWindow, TokenHead
from .base import Context, EmbedOp, HeadOp, LayerOp
from .character_embed import CharacterEmbedOp
from .hash_embed import HashEmbedOp
from .maxout_window import MaxoutWindowOp
from .token_head import TokenHeadOp

# By the type of the spec, which is an op's first argument.
EMBED_OPS: dict[type, Callable[[Any, Context], EmbedOp]] = {HashEmbed: HashEmbedOp, CharacterEmbed: CharacterEmbedOp}
LAYER_OPS: dict[type, Callable[[Any, Context], LayerOp]] = {MaxoutWindow: MaxoutWindowOp, MishWindow: MaxoutWindowOp}
HEAD_OPS: dict[type, Callable[[Any, Context, Targets], HeadOp]] = {TokenHead: TokenHeadOp}
