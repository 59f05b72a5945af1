"""Conventions that every predictor's inputs follow."""

import re

# An input named recent_* holds this many earlier values of a context, the latest first.
HISTORY_LENGTH = 8
# An input named past_* is the same, but reaches further back.
PAST_LENGTH = 32
# An input named finished_* describes this many of a session's tool calls, the last to end first.
FINISHED_CALLS = 64
# Graphs cut arguments into words at these characters.
WORD_DELIMITERS = '" /.'
WORD = re.compile(f"[^{re.escape(WORD_DELIMITERS)}]+")
