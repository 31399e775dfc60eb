"""Data quality: whatever an import dropped, repaired or assumed."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, structs

Level = Literal["skipped", "assumed", "repaired", "dropped"]


class Note(Struct, frozen=True):
    """`skipped` is content that holds no time or value, such as a flow arrow. Only `info` shows that level."""

    level: Level
    text: str
    count: int = 1
    example: str = ""
    metric: str = ""  # if set, only answers about this metric carry the note

    def __str__(self) -> str:
        details = [f"{self.count:,} times"] * (self.count > 1) + [self.example] * bool(self.example)
        return f"{self.text} ({'; '.join(details)})." if details else f"{self.text}."


def merge_notes(notes: Iterable[Note]) -> list[Note]:
    """Add up the counts of notes that say the same, keeping the first example."""
    merged: dict[tuple[str, str], Note] = {}
    for note in notes:
        first = merged.get((note.text, note.metric))
        merged[note.text, note.metric] = structs.replace(first, count=first.count + note.count) if first else note
    return list(merged.values())
