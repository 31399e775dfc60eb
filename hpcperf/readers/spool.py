"""The labels of a text column, on disk, where there are too many to keep: a log's messages, or years of job ids."""

import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

#: A vocabulary is moved to its spool at this size. A text that comes again is then stored again, under a new code.
MOST_KEPT_LABELS = 1 << 17
#: The shapes whose readers can do without one code for each text.
SPOOLED_SHAPES = ("jobs", "steps", "logs")
_SCHEMA = pa.schema({"text": pa.large_string()})


class LabelSpool:
    def __init__(self, scratch: Path) -> None:
        self.count = 0
        self._scratch = scratch
        self._files: list[Path] = []

    def add(self, texts: Any) -> int:
        """Append texts, as an Arrow array or a list, and give the code of the first."""
        self._scratch.mkdir(exist_ok=True)  # and not its parents, which a failed import may have just removed
        self._files.append(self._scratch / uuid.uuid4().hex)
        batch = pa.record_batch([pa.array(texts, pa.large_string())], schema=_SCHEMA)
        with self._files[-1].open("wb") as file, pa.ipc.new_stream(file, _SCHEMA) as writer:
            writer.write_batch(batch)
        self.count += len(texts)
        return self.count - len(texts)

    def drain(self) -> Iterator[Any]:
        """The texts in order, as Arrow arrays. They can be read once."""
        for path in self._files:
            with pa.OSFile(str(path)) as file:
                yield pa.ipc.open_stream(file).read_next_batch().column(0)
            path.unlink()
