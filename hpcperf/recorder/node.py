"""The sampler of a node that `record` itself does not run on: python -m hpcperf.recorder.node FOLDER."""

import signal
import sys
import threading
from pathlib import Path

from hpcperf.recorder.folders import SpoolFolder
from hpcperf.recorder.sampler import begin, node_sampler, sample_until


def main(folder: SpoolFolder) -> None:
    recording, stop = folder.recording(), threading.Event()
    if sampler := node_sampler(folder.path, recording):
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: stop.set())
        begin([sampler])
        # In a thread, since a signal handler must not set an event that its own thread waits for.
        arguments = stop, [sampler], recording.interval, lambda: not folder.is_live()
        thread = threading.Thread(target=sample_until, args=arguments)
        thread.start()
        thread.join()


if __name__ == "__main__":
    main(SpoolFolder(Path(sys.argv[1])))
