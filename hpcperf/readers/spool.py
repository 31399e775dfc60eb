"""The labels of a text column that has too many for a dictionary: a log's messages, or years of job ids."""

import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

#: A vocabulary is moved to its spool at this size. A text that comes again is then stored again, under a new code.
MOST_KEPT_LABELS = 1 << 17
#: The shapes whose readers can do without one code for each text.
SPOOLED_SHAPES = ("jobs", "steps", "logs")
_MOST_HELD_BYTES = 64 << 20


class LabelSpool:
    """It imports Arrow only when used, since telling the formats apart must load nothing heavy."""

    def __init__(self, scratch: Path) -> None:
        self.count = 0
        self._scratch = scratch
        self._held_bytes = 0
        #: Arrow arrays, and then files.
        self._batches: list[Any] = []

    def add(self, texts: Any) -> int:
        """Append texts, as an Arrow array or a list, and give the code of the first."""
        import pyarrow as pa

        batch = pa.array(texts, pa.large_string())
        self._held_bytes += batch.nbytes
        self._batches.append(batch if self._held_bytes <= _MOST_HELD_BYTES else self._spilled(batch))
        self.count += len(batch)
        return self.count - len(batch)

    def _spilled(self, texts: Any) -> Path:
        import pyarrow as pa

        batch = pa.record_batch({"text": texts})
        self._scratch.mkdir(exist_ok=True)  # and not its parents, which a failed import may have just removed
        path = self._scratch / uuid.uuid4().hex
        with path.open("wb") as file, pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
        return path

    def drain(self) -> Iterator[Any]:
        """The texts in order, as Arrow arrays. They can be read once."""
        import pyarrow as pa

        self._batches.reverse()
        while self._batches:
            batch = self._batches.pop()
            yield (
                pa.ipc.open_stream(batch.read_bytes()).read_next_batch().column(0) if isinstance(batch, Path) else batch
            )
