"""Stand-ins for words from logs, in a bundle that was fitted with a hashed vocabulary."""

import functools
import hashlib
import re

from agenttrace_predictors.inputs import WORD

# These fields hold agenttrace's own words or a provider's, never a user's.
_FIXED_WORDS = re.compile("stop|trigger|status|prefix_source")
_DIGEST_CHARS = 16


def holds_log_words(field: str) -> bool:
    return not _FIXED_WORDS.search(field)


# A session's history repeats in every call, so most texts have just been hashed.
@functools.lru_cache(maxsize=8192)
def hash_words(text: str, salt: str) -> str:
    """Return text as a bundle with a hashed vocabulary knows it, to match a name to its labels.

    Parameters
    ----------
    text : str
        Each word with a letter or digit becomes 16 hex digits of SHA-256(salt + word).
    salt : str
        The predictor's ``settings["hash_salt"]``.
    """

    def digest(word: re.Match[str]) -> str:
        if not any(map(str.isalnum, word[0])):
            return word[0]
        return hashlib.sha256((salt + word[0]).encode()).hexdigest()[:_DIGEST_CHARS]

    return WORD.sub(digest, text)
