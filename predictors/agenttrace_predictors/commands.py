"""What is kept of a shell command: programs, subcommands, names of options, and kinds of file.

Every other word becomes its length. Where the quoting is in doubt, so does the rest of the line:
taking quoted text for a command would keep a word of it.
"""

import functools
import re

from agenttrace_predictors import command_words as known
from agenttrace_predictors.paths import PROCESS_KEY, STAND_IN, stand_in

MAX_KEPT_CHARS = 200
_MAX_READ_CHARS = 600
# How many words of a command may be subcommands, as in `uv run python -m pytest`.
_MAX_SUBCOMMANDS = 4


def _one_of(words: frozenset[str]) -> str:
    return "|".join(sorted(words))


_LENGTH = r"\[\d{1,10} (?:chars|items)\]"
_SUBSTITUTION = r"""\$\([^()"'`\\]*\)|\$\{[^{}"'`\\]*\}"""
_PLAIN = r"""[^"`\\$]*"""
_QUOTED = rf"""'[^']*'|"{_PLAIN}(?:(?:\\.|{_SUBSTITUTION}|\$(?![({{])){_PLAIN})*["]"""
# Keys and passwords mix cases and digits, or are long. Names are short words in lower case.
_NAME = r"[a-z]{1,20}\d{0,3}(?:[-_.:+]{1,2}(?:[a-z]{1,20}\d{0,3}|\d{1,3})){0,5}\+{0,2}"
# A slash alone does not make a path: base64 has them.
_LIKE_PATH = rf"(?:\.{{0,2}}|~)/|(?:\.\.?|~)$|.*\.(?:{_one_of(known.FILE_ENDINGS)})$"
_RANDOM_RUN = r"(?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])[A-Za-z0-9]{20}"
# Every bundle has these for programs in other languages, so they keep to the syntax that Python,
# JavaScript and Java share. docs/serving.md gives the rules that use them.
PATTERNS = {
    "length": _LENGTH,
    "masked": STAND_IN,
    "separator": r"&&|\|\||\|&?|;|&(?!>)|\(",
    "mark": r"\d?>&\d|\)",
    "redirection": r"[\d&]?>[>|]?|<<?<?",
    "word": rf"""(?!#)(?:[^\s;&|<>()"'`\\$\[]+|{_LENGTH}|\[|\\.|{_SUBSTITUTION}|\$(?![({{'])"""
    rf"|{_QUOTED})+",
    "word_end": r"(?![^\s;&|<>)])",
    "name": _NAME,
    "option": rf"--{_NAME}|--?|-[A-Za-z]{{1,3}}|-\d{{1,2}}|{_one_of(known.ONE_DASH_OPTIONS)}",
    "count": r"-?\d{1,4}(?:\.\d)?[smh]?",
    "variable": r"[A-Z][A-Z_]{0,39}\d?",
    "identifier": r"[A-Za-z_][A-Za-z_0-9]*",
    "path": rf"{STAND_IN}|(?={_LIKE_PATH})(?!.*{_RANDOM_RUN})[\w.~*/-]+",
}
# `shlex` cannot serve: it drops the quotes, which are what marks a word as text.
_TOKEN = re.compile(
    r"({separator})|({mark})|({redirection})|((?>{word})){word_end}|(\S.*)".format(**PATTERNS)
)
_is_length, _is_name, _is_option, _is_count, _is_variable, _is_identifier = (
    re.compile(PATTERNS[name]).fullmatch
    for name in ("length", "name", "option", "count", "variable", "identifier")
)
_is_path = functools.lru_cache(maxsize=4096)(re.compile(PATTERNS["path"]).fullmatch)


def length_of(text: str) -> str:
    """What stands in for text. It is its own stand-in, so shortening twice changes nothing."""
    return text if text[:1] == "[" and _is_length(text) else f"[{len(text)} chars]"


@functools.lru_cache(maxsize=4096)
def _option(word: str) -> str:
    name, equals, value = word.partition("=")
    if _is_option(name):
        return name + equals + (value and length_of(value))
    return word[:2] + length_of(word[2:]) if _is_option(word[:2]) else length_of(word)


def _is_subcommand(word: str, previous: str, program: str) -> bool:
    if previous.startswith("-"):
        return word in known.KNOWN_WORDS and program in known.LAUNCHERS
    is_task = previous in known.TASK_RUNNERS or (
        previous == "run" and program in known.SCRIPT_RUNNERS
    )
    return word in known.KNOWN_WORDS or (is_task and _is_name(word) is not None)


class _Line:
    """Shortens the words of one line, in order."""

    def __init__(self, key: bytes | None) -> None:
        self._key = key
        self.programs: list[str] = []
        self._previous = ""
        self.begin_command()

    def begin_command(self) -> None:
        # None until the command's first word has come, and empty if that was withheld.
        self._program: str | None = None
        self._subcommands_left = _MAX_SUBCOMMANDS

    def shorten(self, word: str, *, is_redirected: bool) -> str:
        if is_redirected:
            return stand_in(word, self._key) if _is_path(word) else length_of(word)
        kept = self._kept(word)
        self._previous = length_of(word) if kept is None else kept
        return self._previous

    def _kept(self, word: str) -> str | None:
        program = self._program
        if program in known.PRINTERS:
            return None
        name, equals, value = word.partition("=")
        if equals and (_is_variable(name) or (program is None and _is_identifier(name))):
            return name + equals + (value and length_of(value))
        if program is None:
            return self._first_word(word)
        if program in known.COUNTERS and _is_count(word):
            return word
        if word.startswith("-"):
            return _option(word)
        if _is_path(word):
            return stand_in(word, self._key)
        if self._subcommands_left and _is_subcommand(word, self._previous, program):
            self._subcommands_left -= 1
            if word in known.SCRIPT_RUNNERS:
                self._program = word
            return word
        # An option's value may come before the subcommand. Any other word begins the operands.
        if not self._previous.startswith("-"):
            self._subcommands_left = 0
        return None

    def _first_word(self, word: str) -> str | None:
        if word in known.KEYWORDS:
            return word
        folder, _, name = word.rpartition("/")
        is_installed = name in known.KNOWN_WORDS or not folder or folder.endswith("bin")
        if is_installed and _is_name(name) and not _is_path(name):
            self._program = kept = name
        elif _is_path(word):
            # A project's own program is a file like any other, and its name may tell as much.
            self._program, kept = "script", stand_in(word, self._key)
        else:
            self._program = ""
            return None
        self.programs.append(self._program)
        return kept


def shorten_command(command: str, key: bytes | None = PROCESS_KEY) -> tuple[str, str | None]:
    """The first line's safe words, and the program that it runs after any ``cd``."""
    return _shorten_line(command.lstrip()[:_MAX_READ_CHARS].partition("\n")[0].rstrip(), key)


@functools.lru_cache(maxsize=4096)
def _shorten_line(text: str, key: bytes | None) -> tuple[str, str | None]:
    line = _Line(key)
    words: list[str] = []
    room = MAX_KEPT_CHARS
    program, is_redirected = None, False
    for separator, mark, redirection, word, rest in _TOKEN.findall(text):
        if word:
            kept = line.shorten(word, is_redirected=is_redirected)
        else:
            kept = separator or mark or redirection or length_of(rest)
        if separator:
            line.begin_command()
        room -= len(kept) + 1
        if room < 0:
            break
        words.append(kept)
        is_redirected = bool(redirection)
        if line.programs and program in (None, "cd"):
            program = line.programs[-1]
    return " ".join(words), program
