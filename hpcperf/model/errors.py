"""The one error that users see, and help with wrong names."""

import difflib
from collections.abc import Iterable


class HpcperfError(ValueError):
    """Bad input or a question that cannot be answered. The message gives the cause and the remedy."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [text if len(text) <= 80 else text[:77] + "..." for text in map(str, names)]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def nearest(wrong: str, names: Iterable[str]) -> str:
    """A sentence that offers the names most like `wrong`, or else some that exist."""
    known = {name.casefold(): name for name in sorted(set(names))}
    folded = wrong.casefold()
    close = difflib.get_close_matches(folded, known, n=4, cutoff=0.6)
    close += [name for name in known if folded and folded in name and name not in close]
    if close:
        return f"Did you mean {listing((repr(known[name]) for name in close), 5)}?"
    return f"There are: {listing(known.values(), 16)}." if known else "There are none."
