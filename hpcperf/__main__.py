import atexit
import gc


def run() -> None:
    """The command as a process of its own, which may tune the collector: by default it is a third of the start-up."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # or every library's objects are traversed once more, only to be dropped
    from hpcperf.cli import main

    main()


if __name__ == "__main__":
    run()
