"""For traces of block ids, which state neither their block size nor the reach of their ids."""

import functools
import struct
from collections.abc import Hashable, Sequence

import msgspec

from agenttrace.base.errors import InputError
from agenttrace.ingestion.block_ids import BlockIdEncoder, BlockIds
from agenttrace.ingestion.identity import content_id
from agenttrace.ingestion.log_file import LogFile

SAMPLE_ROWS = 1000
# Most usual first, which decides between sizes that fit equally well.
_USUAL_BLOCK_SIZES = (512, 64, 16, 256, 128, 32, 1024, 2048, 4096, 8, 4, 2, 1)
# No trace counts this many blocks, and hardly any 64-bit hash is this small.
_SMALLEST_HASH = 1 << 44
_SHARED_SCOPE = "hashes"
# Without sessions, prompts that begin with the same few ids are the likeliest to share more.
_LANE_BYTES = 48


class Prompt(msgspec.Struct, gc=False):
    tokens: int
    ids: BlockIds


def fits(tokens: int, blocks: int, block_size: int) -> bool:
    """A partial last block may be listed or not."""
    return tokens // block_size <= blocks <= -(-tokens // block_size)


def last_id(ids: BlockIds) -> int:
    """Unlike ``ids.runs``, this does not depend on the prompt that the list was compared with."""
    first, count = struct.unpack("<QQ", ids.runs[-16:]) if ids.runs else (0, 0)
    return int(first + count - 1)


def sample_prompt(tokens: int | None, json_list: bytes | msgspec.Raw) -> Prompt | None:
    try:
        return None if tokens is None else Prompt(tokens, BlockIdEncoder().parse(json_list))
    except ValueError:
        return None


def block_size_of(log: LogFile, sample: Sequence[Prompt], stated: int | None = None) -> int:
    """The size that explains most prompts' id counts. One that the user gave must do as well."""

    @functools.cache
    def explained(size: int) -> int:
        return sum(fits(prompt.tokens, prompt.ids.total, size) for prompt in sample)

    sizes = list(_USUAL_BLOCK_SIZES)
    # The longest prompts pin down any other size.
    for prompt in sorted(sample, key=lambda prompt: -prompt.ids.total)[:3]:
        mean = prompt.tokens // max(prompt.ids.total, 1)
        sizes += [max(mean, 1), mean + 1]
    perfect = (size for size in sizes if explained(size) == len(sample))
    best = stated or next(perfect, None) or max(sizes, key=explained)
    fitting = explained(best)
    if 2 * fitting < len(sample):
        raise InputError(
            f"{log.location}: no block size explains its prompts' lengths and hash_ids"
        )
    given = log.options.given_block_size
    if given and explained(given) < fitting:
        raise InputError(
            f"{log.location}: its prompts' lengths and hash_ids mean blocks of {best} tokens, "
            f"not {given}. Leave out --block-size."
        )
    return stated or given or best


def shared_scope(sample: Sequence[Prompt]) -> str | None:
    """Real hashes mean the same in every file. Renumbered ids mean nothing outside their own."""
    ids = [last_id(prompt.ids) for prompt in sample if prompt.ids.total]
    hashes = sum(_SMALLEST_HASH <= id < 2**64 - _SMALLEST_HASH for id in ids)
    return _SHARED_SCOPE if 2 * hashes > len(ids) else None


def own_scope(file_key: str, sample: Sequence[Prompt]) -> str:
    """For renumbered ids. Traces that only begin with the same row get different scopes."""
    return content_id(repr((file_key, [(prompt.tokens, last_id(prompt.ids)) for prompt in sample])))


def parse_prompt(
    encoder: BlockIdEncoder,
    json_list: bytes | msgspec.Raw,
    tokens: int,
    block_size: int,
    session_id: str | None,
    model: Hashable = None,
) -> BlockIds:
    """Raises ValueError with what is wrong with the ids."""
    json_list = bytes(json_list)
    lane = session_id or json_list[:_LANE_BYTES]
    try:
        ids = encoder.parse(json_list, (lane, model))
    except ValueError as error:
        raise ValueError(f"hash_ids: {error}") from None
    if not fits(tokens, ids.total, block_size):
        raise ValueError(
            f"{ids.total} hash_ids do not fit a prompt of {tokens} tokens "
            f"at this file's {block_size} tokens a block"
        )
    return ids
