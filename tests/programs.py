"""Simulated MPI programs, written as OTF2. Each wait is noted as it happens, by its definition, on the true clock."""

import itertools
from collections import Counter, defaultdict, deque

import otf2
from oracles import SECOND
from trace_writers import otf2_archive

MS, CALL = SECOND // 1000, 2000
NO_ROOT = 2**32 - 1


class Program:
    """Calls are given in an order in which they can complete. Times are milliseconds."""

    def __init__(self, ranks):
        self.ranks = range(ranks)
        self.now = [SECOND] * ranks
        #: Nanoseconds by (wait state, rank).
        self.waits = Counter()
        self._events = [[] for _ in self.ranks]
        self._flying = defaultdict(deque)
        self._groups = {tuple(self.ranks): None}

    def waited(self, state=None):
        return sum(length for (kind, _), length in self.waits.items() if state in (None, kind)) / SECOND

    def enter(self, rank, name, iteration=None):
        self._events[rank].append((self.now[rank], "enter", name))
        if iteration is not None:
            self._events[rank].append((self.now[rank], "iteration", iteration))

    def leave(self, rank, name):
        self._events[rank].append((self.now[rank], "leave", name))

    def work(self, rank, length, region="work"):
        self._call(rank, region, self.now[rank] + round(length * MS))

    def all_work(self, length, region="work", late=None):
        """`late` gives some ranks' extra milliseconds."""
        for rank in self.ranks:
            self.work(rank, length + (late or {}).get(rank, 0), region)

    def _call(self, rank, name, end, *records):
        self.enter(rank, name)
        self._events[rank] += records
        self.now[rank] = end
        self.leave(rank, name)

    def _wait(self, state, rank, until):
        self.waits[state, rank] += max(until - self.now[rank], 0)
        return max(until, self.now[rank]) + CALL

    def send(self, sender, receiver, tag=0, size=4096):
        start = self.now[sender]
        self._flying[sender, receiver, tag].append(start)
        self._call(sender, "MPI_Send", start + CALL // 2, (start + 10, "mpi_send", receiver, tag, size))

    def receive(self, receiver, sender, tag=0, is_recorded=True, size=8, transfer=0):
        end = self._wait("late_sender", receiver, self._flying[sender, receiver, tag].popleft()) + transfer * MS
        records = [(end - 10, "mpi_recv", sender, tag, size)] if is_recorded else []
        self._call(receiver, "MPI_Recv" if is_recorded else "MPI_Wait", end, *records)

    def post(self, receiver):
        self._call(receiver, "MPI_Irecv", self.now[receiver] + CALL)

    def wait_for_all(self, receiver, senders):
        sent = [self._flying[sender, receiver, 0].popleft() for sender in senders]
        end = self._wait("late_sender", receiver, max(sent))
        self._call(receiver, "MPI_Waitall", end, *((end - 10, "mpi_irecv", sender, 0, 8, 1) for sender in senders))

    def exchange(self, one, other, gaps):
        """Each posts two receives and two sends with one tag, and completes them all, the later receive first.

        `gaps` gives the milliseconds of work before each call. A send lasts until its receive is posted.
        """
        posted, sent, peers = {}, {}, {one: other, other: one}
        for rank, peer in peers.items():
            for number, is_send in itertools.product((0, 1), (rank == one, rank != one)):
                self.work(rank, next(gaps))
                start = (sent if is_send else posted)[rank, number] = self.now[rank]
                record = ("mpi_isend", peer, 5, 8, 2 + number) if is_send else ("mpi_irecv_request", number)
                self._call(rank, "MPI_Isend" if is_send else "MPI_Irecv", start + CALL, (start + 10, *record))
        for rank, peer in peers.items():
            for number in (1, 0) if rank == one else (0, 1):
                self.enter(rank, "MPI_Waitall")
                self.now[rank] = self._wait("late_sender", rank, sent[peer, number]) - CALL
                self.now[rank] = end = self._wait("late_receiver", rank, posted[peer, number])
                self._events[rank] += [
                    (end - 9, "mpi_irecv", peer, 5, 8, number),
                    (end, "mpi_isend_complete", 2 + number),
                ]
                self.leave(rank, "MPI_Waitall")

    def send_and_wait(self, sender, receiver, is_recorded=True):
        """MPI_Isend, and an MPI_Wait that lasts until the receive is posted."""
        start = self.now[sender]
        self._call(sender, "MPI_Isend", start + CALL, (start + 10, "mpi_isend", receiver, 0, 2**20, 7))
        end = self._wait("late_receiver", sender, self.now[receiver])
        self._call(sender, "MPI_Wait", end, *([(end - 10, "mpi_isend_complete", 7)] if is_recorded else []))
        self._flying[sender, receiver, 0].append(start)
        self.receive(receiver, sender)

    def hand_over(self, sender, receiver, work_between=None):
        """A send that lasts until its receive is posted; with `work_between`, by MPI_Irecv, and completed later."""
        start = self.now[sender]
        end = self._wait("late_receiver", sender, self.now[receiver]) + (2 * CALL if work_between else 0)
        self._call(
            sender, "MPI_Send", end + round((work_between or 0) * MS), (start + 10, "mpi_send", receiver, 0, 2**20)
        )
        self._flying[sender, receiver, 0].append(start)
        if work_between is None:
            self.receive(receiver, sender)
        else:
            self.post(receiver)
            self.work(receiver, work_between)
            self.wait_for_all(receiver, [sender])

    def collective(self, name, root=None, ranks=None, held=None):
        """`held` gives the milliseconds by which some ranks leave it late."""
        group = tuple(ranks or self.ranks)
        self._groups[group] = None
        latest, of_root = max(self.now[rank] for rank in group), self.now[root or 0]
        for rank in group:
            if name == "Bcast":
                end = self._wait("late_broadcast", rank, of_root)
            elif name == "Reduce":
                end = self._wait("early_reduce", rank, latest if rank == root else 0)
            else:
                end = self._wait("wait_at_barrier" if name == "Barrier" else "wait_at_nxn", rank, latest)
            end += (held or {}).get(rank, 0) * MS
            self._call(rank, f"MPI_{name}", end, (end - 10, "collective", name.upper(), group, root))

    def write(self, folder, ahead=None):
        """`ahead` gives each rank's clock an offset in milliseconds."""
        with otf2_archive(folder, len(self.ranks)) as archive:
            kind = otf2.GroupType.COMM_GROUP, otf2.Paradigm.MPI
            groups = {
                group: archive.defined.comm(str(group), group=archive.defined.group(str(group), *kind, members=group))
                for group in self._groups
            }
            for rank, events in enumerate(self._events):
                out, offset = archive.on(archive.mains[rank]), round(ahead[rank] * MS) if ahead is not None else 0
                for time, what, *fields in events:
                    self._write(archive, out, groups, time + offset, what, fields)
        return folder / "traces.otf2"

    def _write(self, archive, out, groups, time, what, fields):
        if what in ("enter", "leave"):
            getattr(out, what)(time, archive.region(fields[0]))
        elif what == "iteration":
            out.parameter_int(time, archive.parameter("iteration"), fields[0])
        elif what == "collective":
            name, group, root = fields
            root = NO_ROOT if root is None else group.index(root)
            out.mpi_collective_end(time, getattr(otf2.CollectiveOp, name), groups[group], root, 8, 8)
        elif what in ("mpi_irecv_request", "mpi_isend_complete"):
            getattr(out, what)(time, *fields)
        else:
            getattr(out, what)(time, fields[0], groups[tuple(self.ranks)], *fields[1:])


def repeated(ranks, step, times=20):
    """A program that opens with a barrier, as the ranks' clocks need one."""
    program = Program(ranks)
    program.collective("Barrier")
    for _ in range(times):
        step(program)
    return program


def in_steps(name, late=None, root=None, ranks=4):
    def step(program):
        program.all_work(10, "stencil", late)
        program.all_work(20, "residual")
        program.collective(name, root)

    return repeated(ranks, step)


def pairs(late=None, ranks=2, is_large=False, then=None):
    def step(program):
        program.all_work(10, "pack", late)
        for sender in program.ranks[::2]:
            if is_large:
                program.hand_over(sender, sender + 1)
            else:
                program.send(sender, sender + 1)
                program.receive(sender + 1, sender)
        if then:
            program.collective(then)

    return repeated(ranks, step)


def pipeline(late=None, ranks=5, items=12):
    def step(program):
        for rank in program.ranks:
            if rank:
                program.receive(rank, rank - 1)
            program.work(rank, 10 + (late or {}).get(rank, 0), "stage")
            if rank + 1 < ranks:
                program.send(rank, rank + 1)

    return repeated(ranks, step, items)


def halo(late=None, ranks=6, records_receives=True):
    def step(program):
        program.all_work(10, "stencil", late)
        program.all_work(15, "residual")
        sides = {rank: [(rank - 1) % ranks, (rank + 1) % ranks] for rank in program.ranks}
        for rank, peers in sides.items():
            for peer in peers:
                program.post(rank)
                program.send(rank, peer)
        for rank, peers in sides.items():
            if records_receives:
                program.wait_for_all(rank, peers)
            for peer in () if records_receives else peers:
                program.receive(rank, peer, is_recorded=False)

    return repeated(ranks, step)


def master_worker(dispatch, ranks=5):
    def step(program):
        for worker in program.ranks[1:]:
            program.send(worker, 0)
            program.receive(0, worker)
            program.work(0, dispatch, "dispatch")
            program.send(0, worker)
            program.receive(worker, 0)
            program.work(worker, 20, "task")

    return repeated(ranks, step)
