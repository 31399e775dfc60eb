"""The fields of `sacct --format`, and what each holds."""

import re
from enum import Enum, auto


class Holds(Enum):
    ID = auto()
    STATE = auto()
    EXIT = auto()
    MOMENT = auto()
    DURATION = auto()
    SECONDS = auto()
    MINUTES = auto()
    COUNT = auto()
    SERIAL = auto()  # a number that names or ranks, and so has no sum
    BYTES = auto()
    JOULES = auto()
    HOSTS = auto()
    TRES = auto()
    WORD = auto()
    #: Text that a user types, which may hold the delimiter.
    FREE = auto()


_USAGES = [f"TRESUsage{way}{what}" for way in ("In", "Out") for what in ("Ave", "Max", "Min", "Tot")]
_PEAKS = ["MaxDiskRead", "MaxDiskWrite", "MaxPages", "MaxRSS", "MaxVMSize", "MinCPU"]
_NAMES = {
    Holds.ID: "JobID JobIDRaw",
    Holds.STATE: "State",
    Holds.EXIT: "ExitCode DerivedExitCode",
    Holds.MOMENT: "Submit Eligible Start End",
    Holds.DURATION: "Elapsed Timelimit TotalCPU UserCPU SystemCPU CPUTime AveCPU MinCPU Suspended Planned PlannedCPU "
    "Reserved ResvCPU",
    Holds.SECONDS: "ElapsedRaw CPUTimeRAW PlannedCPURAW ResvCPURAW",
    Holds.MINUTES: "TimelimitRaw",
    Holds.COUNT: "NNodes AllocNodes ReqNodes NCPUS AllocCPUS ReqCPUS NTasks Restarts AvePages MaxPages",
    Holds.SERIAL: "UID GID AssocID DBIndex Priority QOSRAW ReservationId WCKeyID SegmentSize "
    + " ".join(f"{peak}Task" for peak in _PEAKS),
    Holds.BYTES: "MaxRSS AveRSS MaxVMSize AveVMSize MaxDiskRead AveDiskRead MaxDiskWrite AveDiskWrite",
    Holds.JOULES: "ConsumedEnergy ConsumedEnergyRaw",
    Holds.HOSTS: "NodeList",
    Holds.TRES: "AllocTRES ReqTRES "
    + " ".join(usage + end for usage in _USAGES for end in ("", "Node", "Task") if not end or usage[-3] == "M"),
    Holds.WORD: "Account Cluster Group User Partition QOS QOSREQ Reservation ReqReservation WCKey McsLabel Layout "
    "Reason Flags BlockID FailedNode Licenses SLUID AllocGRES ReqGRES ReqMem AveCPUFreq ReqCPUFreq ReqCPUFreqMin "
    "ReqCPUFreqMax ReqCPUFreqGov " + " ".join(f"{peak}Node" for peak in _PEAKS),
    Holds.FREE: "JobName Comment AdminComment SystemComment Constraints Container Extra SubmitLine WorkDir StdErr "
    "StdIn StdOut",
}
FIELDS = {name: holds for holds, names in _NAMES.items() for name in names.split()}
_BY_KEY = {name.lower(): name for name in FIELDS}

STATES = ["BOOT_FAIL", "CANCELLED", "COMPLETED", "COMPLETING", "CONFIGURING", "DEADLINE", "FAILED", "NODE_FAIL"]
STATES += [
    "OUT_OF_MEMORY",
    "PENDING",
    "PREEMPTED",
    "REQUEUED",
    "RESIZING",
    "REVOKED",
    "RUNNING",
    "SUSPENDED",
    "TIMEOUT",
]
#: A job, an array task or the tasks yet to start, or a component of a heterogeneous job.
JOB_ID = r"\d+(?:_\d+|_\[[^\]]*\]?|\+\d+)?"
#: A spreadsheet with decimal commas takes 12.1 for a number, and writes it as 12,1.
ROW_ID = rf"(?P<job>{JOB_ID})(?:[.,](?P<step>[\w+]+))?"


def field_named(written: str, abbreviated: bool = False) -> str | None:
    """sacct's own spelling of a field. As in sacct, a name may be `abbreviated` and carry a %width."""
    key = re.sub(r"%-?\d*$|[\s_]", "", written.strip().lower())
    if key in _BY_KEY or not abbreviated or len(key := key.rstrip("+")) < 3:
        return _BY_KEY.get(key)
    if key == "job":  # as in the examples of sacct's manual
        return "JobID"
    longer = sorted(other for other in _BY_KEY if other.startswith(key))
    return _BY_KEY[longer[0]] if longer and all(other.startswith(longer[0]) for other in longer) else None
