"""Works out sessions where a log names none."""

import numpy as np

from agenttrace.core import Array
from agenttrace.store.forest import Uses

# One shared block is a chat template or a system prompt, not a conversation.
_MIN_CONTINUED_BLOCKS = 2


def session_openers(is_unnamed: Array, blocks: Array, tokens: Array, previous: Uses) -> Array:
    """For each request without a session, the request that opened one for it, from the past alone.

    A request continues the last user of its deepest known block if it is longer than that prompt
    and has all of it but the last block, which may have been partial. Otherwise it opens a session.
    """
    shared_blocks, user = previous.deepest()
    continues = (
        is_unnamed
        & is_unnamed[user]
        & (shared_blocks >= np.maximum(blocks[user] - 1, _MIN_CONTINUED_BLOCKS))
        & (tokens > tokens[user])
    )
    opener = np.where(continues, user, np.arange(len(user), dtype=np.int32))
    while not np.array_equal(opener[opener], opener):
        opener = opener[opener]
    return opener
