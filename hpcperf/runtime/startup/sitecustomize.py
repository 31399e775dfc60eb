"""Traces mpi4py from the moment that it is imported. Any Python may run this, so it is plain and loads nothing."""

import os
import sys
from importlib.machinery import PathFinder

_HERE = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120


class _MpiFinder:
    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "mpi4py.MPI":
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_trace(module):  # type: ignore[no-untyped-def]
                execute(module)
                try:
                    __import__("hpcperf.runtime.mpi").runtime.mpi.trace(module)
                except Exception as problem:
                    sys.stderr.write("hpcperf: mpi4py is not traced (" + repr(problem) + "). The program goes on.\n")

            spec.loader.exec_module = execute_and_trace  # type: ignore[method-assign]
        return spec


class _HpcperfFinder:
    """The last resort, for a Python that hpcperf is not installed in. Annotation needs no other package."""

    def find_spec(self, name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "hpcperf" or sys.hexversion < 0x030B0000:
            return None
        return PathFinder.find_spec(name, [os.path.normpath(_HERE + "/../../..")])


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]  # noqa: PTH100
    if PathFinder.find_spec("sitecustomize"):
        sys.modules["_hpcperf_sitecustomize"] = sys.modules.pop("sitecustomize")
        __import__("sitecustomize")


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _MpiFinder())
    sys.meta_path.append(_HpcperfFinder())
    _run_the_hidden_sitecustomize()
