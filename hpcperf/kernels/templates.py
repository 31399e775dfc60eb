"""From masked messages to templates.

Masking leaves the variables that are plain words, such as users' names. They show in messages that are alike but for
a word. The outcome depends only on the set of masked messages, so partitions merge by the union of their sets.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hpcperf.model.errors import HpcperfError
from hpcperf.model.logs import WILDCARD
from hpcperf.model.shapes import Array

#: The most words that the distinct masked messages may have between them.
MOST_WORDS = 10_000_000
_WORD = r"<\*>|[\pL_](?:[\pL_.@/+-]*[\pL_+-])?"
#: All that lies between two spaces, less the punctuation that ends a clause.
_TOKEN = r"[^ ]*[^ ,.:;]"
#: Masking removes control characters, so this one can part words from what lies between them.
_MARK = "\x01"
#: How many different words make a place a variable: as a rule, where the rest says little, and beside another.
_VARIANTS, _VARIANTS_DOUBTFUL, _VARIANTS_ADJACENT = 4, 8, 20
_FEWEST_KEPT, _MOST_ROUNDS = 2, 6
#: What follows one of these is a name, so two different ones are enough.
_NAMING = ("user", "host", "account", "partition", "queue", "group")
#: These say what happened, so messages that differ in one are never the same event.
_OUTCOMES = """
    up down on off ok start starts started starting stop stops stopped stopping begin begins end ends ended finish
    finished done complete completed succeeded success successful successfully fail fails failed failure error errors
    warning critical fatal open opened close closed enabled disabled online offline connected disconnected accepted
    rejected denied refused added removed created deleted mounted unmounted killed aborted cancelled timeout lost
    restored not no unknown invalid corrected uncorrected correctable uncorrectable above below high low normal
""".split()  # noqa: SIM905
_SUFFIXES = "[kKMGT]i?B|B|ns|us|ms|AM|PM|UTC|GMT|BST|[ECMP][SD]T|[ECW]ES?T"
#: An event stays the same with a list of another length, another unit or time zone, a padded value or an empty one.
_SHORTENINGS = {
    rf"<\*>(?:,? ?<\*>| (?:{_SUFFIXES})\b)+": WILDCARD,
    r"([\[(]) <\*>": rf"\1{WILDCARD}",
    r"(\pL=)([ ,;]|$)": rf"\1{WILDCARD}\2",
    r"( [\[(])([\])])": rf"\1{WILDCARD}\2",
}


class Templates(NamedTuple):
    """In order of their texts."""

    texts: Array

    def series_name(self, template: int) -> str:
        """A name for its counts, which stays the same as long as its text does."""
        return "log_" + hashlib.sha256(self.texts[template].encode()).hexdigest()[:8]


def _numpy(values: Any) -> Array:
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _mixed(values: Array) -> Array:
    return np.asarray(pd.util.hash_array(values))


def _counts(keys: Array) -> Array:
    """For each key, how many are equal to it."""
    groups = pd.factorize(keys)[0]
    return np.asarray(np.bincount(groups)[groups])


class _Words:
    """The words of distinct messages, one after another. Only messages with the same punctuation are compared."""

    def __init__(self, texts: Any, word: str) -> None:
        self._pieces = pc.split_pattern(pc.replace_substring_regex(texts, word, rf"{_MARK}\0{_MARK}"), _MARK)
        lengths = _numpy(pc.list_value_length(self._pieces)) // 2
        self.size = len(texts)
        self.owner = np.repeat(np.arange(self.size, dtype=np.int32), lengths)
        self.position = (np.arange(len(self.owner)) - (np.cumsum(lengths) - lengths)[self.owner]).astype(np.int16)
        self._at = _numpy(self._pieces.offsets)[self.owner] + 2 * self.position + 1
        coded = self._pieces.values.take(self._at).dictionary_encode()
        self.word = _numpy(coded.indices)
        self.is_variable, self._is_outcome, names = (
            _numpy(pc.is_in(pc.utf8_lower(coded.dictionary), pa.array(words, pa.large_string())))[self.word]
            for words in ([WILDCARD], _OUTCOMES, _NAMING)
        )
        self._holds_variable = _numpy(pc.match_substring(coded.dictionary, WILDCARD))[self.word]
        self.is_name = np.roll(names, 1) & (self.position > 0)
        self._frame = _mixed(_numpy(pc.replace_substring_regex(texts, word, _MARK).dictionary_encode().indices))
        self._hash = _mixed(self.word.astype(np.int64) << 16 | self.position)

    @property
    def may_vary(self) -> Array:
        return np.asarray(~self.is_variable & ~self._is_outcome)

    def count(self, flags: Array) -> Array:
        """For each word, how many of its message's are flagged."""
        return np.asarray(np.bincount(self.owner[flags], minlength=self.size)[self.owner])

    def _without(self, blanked: Array) -> Array:
        """A hash of each message less some of its words."""
        hashes = self._frame.copy()
        np.add.at(hashes, self.owner[~blanked], self._hash[~blanked])
        return hashes

    def _siblings(self) -> Array:
        """The same number for words whose messages are equal in all else."""
        return np.asarray(pd.factorize(self._without(np.zeros(len(self.word), bool))[self.owner] - self._hash)[0])

    def dressed_variables(self) -> Array:
        """Such as `LOCAL(<*>)`, where a message that is equal in all else has a bare variable."""
        rest = self._siblings()
        return np.asarray(self._holds_variable & ~self.is_variable & (np.bincount(rest, self.is_variable)[rest] > 0))

    def differing_alone(self) -> Array:
        """The words in which alone a message differs from several others, or from one with a variable there."""
        rest = self._siblings()
        variants = np.bincount(rest, self.may_vary)[rest]
        has_variable = np.bincount(rest, self.is_variable)[rest] > 0
        is_telling = (self.position > 0) | (self.count(~self.is_variable) > 2 * _FEWEST_KEPT)
        needed = np.where(is_telling, np.where(self.is_name, 2, _VARIANTS), _VARIANTS_DOUBTFUL)
        varies = self.may_vary & ((variants >= needed) | (has_variable & is_telling))
        # Such as `Starting sshd`, where a single word is left.
        is_object = (self.position == 1) & (self.count(self.position >= 0) == 2) & (self.count(self.is_variable) == 0)
        return np.asarray(self.leaves_enough(varies) | (varies & is_object & (variants >= _VARIANTS_DOUBTFUL)))

    def differing_together(self) -> Array:
        """The words that are far rarer at their place than the message's others, if each such place has variants."""
        support = np.log(_counts(self._frame[self.owner] + self._hash))
        usual = np.zeros(self.size)
        np.maximum.at(usual, self.owner[~self.is_variable], support[~self.is_variable])
        rare = self.may_vary & (support + np.log(_VARIANTS) <= usual[self.owner] + 1e-9)
        rows = np.flatnonzero(rare)
        places = pd.factorize(self._without(rare)[self.owner[rows]] + _mixed(self.position[rows]))[0]
        distinct = pd.unique(places.astype(np.int64) << 32 | self.word[rows])
        follows = np.roll(rare, 1) & (self.position > 0)
        needed = np.where(follows[rows], _VARIANTS_ADJACENT, _VARIANTS_DOUBTFUL)
        doubtful = np.zeros(len(rare), bool)
        doubtful[rows] = np.bincount(distinct >> 32)[places] < needed
        return np.asarray(rare & (self.count(doubtful) == 0))

    def leaves_enough(self, blanked: Array) -> Array:
        """`blanked`, in the messages that keep enough words to be told from others."""
        kept = self.count(~self._holds_variable & ~blanked)
        return np.asarray(blanked & (kept >= np.maximum(self.count(blanked), _FEWEST_KEPT)))

    def with_wildcards(self, blanked: Array) -> Any:
        replaced = np.zeros(len(self._pieces.values), bool)
        replaced[self._at[blanked]] = True
        pieces = pc.if_else(replaced, pa.scalar(WILDCARD, pa.large_string()), self._pieces.values)
        return pc.binary_join(pa.ListArray.from_arrays(self._pieces.offsets, pieces), pa.scalar("", pa.large_string()))


def _generalised(texts: Any) -> Any | None:
    """The texts with more wildcards; None if they need no more."""
    words = _Words(texts, _WORD)
    blanked = words.differing_alone()
    if not blanked.any():
        blanked = words.leaves_enough(words.differing_together())
    if not blanked.any():
        words = _Words(texts, _TOKEN)
        blanked = words.leaves_enough(words.dressed_variables())
    return words.with_wildcards(blanked) if blanked.any() else None


def _distinct(texts: Any, of_rows: Array) -> tuple[Any, Array]:
    coded = texts.dictionary_encode()
    return coded.dictionary, _numpy(coded.indices)[of_rows]


def group_templates(masked: Any) -> tuple[Templates, Array]:
    """The templates of a chunked array of masked messages, and the template of each."""
    coded = masked.dictionary_encode().combine_chunks()
    texts, of_rows = coded.dictionary, _numpy(coded.indices)
    if (pc.sum(pc.count_substring(texts, " ")).as_py() or 0) + len(texts) > MOST_WORDS:
        raise HpcperfError(
            f"The logs have {len(texts):,} different messages once their numbers and paths are masked, with over "
            f"{MOST_WORDS:,} words, the limit for templates. Import them with a --pattern that leaves the random "
            "words out of the group `message`."
        )
    for _ in range(_MOST_ROUNDS):
        if (wider := _generalised(texts)) is None:
            break
        texts, of_rows = _distinct(wider, of_rows)
    shortened = texts
    for pattern, replacement in _SHORTENINGS.items():
        shortened = pc.replace_substring_regex(shortened, pattern, replacement)
    is_shared = _counts(_numpy(shortened.dictionary_encode().indices)) > 1
    texts, of_rows = _distinct(pc.if_else(is_shared, shortened, texts), of_rows)
    order = _numpy(pc.sort_indices(texts))
    return Templates(_numpy(texts.take(order))), np.argsort(order).astype(np.int32)[of_rows]
