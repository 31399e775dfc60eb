"""The tracks of a series that a merge can make into one, since they read the same either way."""

from dataclasses import dataclass, field

import numpy as np
from msgspec import structs

from hpcperf.model.notes import merge_notes
from hpcperf.model.shapes import MISSING, Columns, SeriesInfo, concatenate
from hpcperf.store.series import ENOUGH_FOR_A_STEP, Track
from hpcperf.store.tables import ChunkReader


def _rows(tracks: list[Track], reader: ChunkReader) -> Columns:
    blocks = [(track.table, block) for track in tracks for block in track.blocks.tolist()]
    # Copies, since a view would keep its whole chunk alive.
    return concatenate([{name: reader.blocks(t, name, b).copy() for name in ("time", "value")} for t, b in blocks])


@dataclass
class Chain:
    #: Its sources' places among those of the merged part.
    start: int
    stop: int = 0
    tracks: list[Track] = field(default_factory=list)
    last: int = MISSING
    overlaps: bool = False

    def add(self, track: Track, stop: int) -> None:
        self.overlaps |= track.overlaps or track.first < self.last
        self.tracks.append(track)
        self.last, self.stop = max(self.last, track.last), stop

    def continues_with(self, track: Track, reader: ChunkReader) -> bool:
        """Whether the track goes on where these end, or before, on the same grid and with the same values."""
        pair, gap = (self.tracks[-1].info, track.info), track.first - self.last
        if len({(info.metric, info.node, info.periodic, info.step) for info in pair}) > 1:
            return False
        if any(info.readings < ENOUGH_FOR_A_STEP for info in pair):
            return False
        if gap > track.info.step or gap % track.info.step or track.first < self.tracks[-1].first:
            return False
        return all(
            _agree(earlier, track, reader) for earlier in self.tracks if gap <= 0 and earlier.last >= track.first
        )

    def described(self) -> SeriesInfo:
        infos = [track.info for track in self.tracks]
        return structs.replace(
            infos[-1],
            readings=sum(info.readings for info in infos),
            rate=max(info.rate for info in infos),
            rises=sum(info.rises for info in infos),
            falls=sum(info.falls for info in infos),
            notes=merge_notes(note for info in infos for note in info.notes),
        )

    def rows(self, reader: ChunkReader) -> Columns:
        return _rows(self.tracks, reader)


def _agree(one: Track, other: Track, reader: ChunkReader) -> bool:
    first, second = _rows([one], reader), _rows([other], reader)
    _, in_first, in_second = np.intersect1d(first["time"], second["time"], assume_unique=True, return_indices=True)
    return bool(np.array_equal(first["value"][in_first], second["value"][in_second], equal_nan=True))
