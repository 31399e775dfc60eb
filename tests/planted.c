/* Small MPI programs with one planted problem each, or none. They sleep in place of work. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define QUIET MPI_STATUS_IGNORE
enum { STEPS = 20, SMALL = 256, LARGE = 1 << 18 };
static char out[LARGE], in[LARGE];
static int rank, size, culprit;

static void work(int milliseconds, int extra) { usleep(1000 * (milliseconds + (rank == culprit ? extra : 0))); }

static void pairs(int bytes) {
    work(10, 30);
    if (rank % 2) MPI_Recv(in, bytes, MPI_CHAR, rank - 1, 0, WORLD, QUIET);
    else MPI_Send(out, bytes, MPI_CHAR, rank + 1, 0, WORLD);
}

static void pipeline(void) {
    if (rank) MPI_Recv(in, SMALL, MPI_CHAR, rank - 1, 0, WORLD, QUIET);
    work(10, 30);
    if (rank < size - 1) MPI_Send(out, SMALL, MPI_CHAR, rank + 1, 0, WORLD);
}

static void halo(int is_blocking) {
    int peers[2] = {(rank + 1) % size, (rank + size - 1) % size};
    MPI_Request requests[2];
    work(10, 30);
    for (int i = 0; i < 2 && !is_blocking; i++) MPI_Irecv(in + i * SMALL, SMALL, MPI_CHAR, peers[i], 0, WORLD, requests + i);
    for (int i = 0; i < 2; i++) MPI_Send(out, SMALL, MPI_CHAR, peers[i], 0, WORLD);
    for (int i = 0; i < 2 && is_blocking; i++) MPI_Recv(in, SMALL, MPI_CHAR, peers[i], 0, WORLD, QUIET);
    if (!is_blocking) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void master_worker(void) {
    if (rank) {
        MPI_Send(out, 8, MPI_CHAR, 0, 1, WORLD);
        MPI_Recv(in, SMALL, MPI_CHAR, 0, 2, WORLD, QUIET);
        work(20, 0);
    }
    for (int worker = 1; worker < size && !rank; worker++) {
        MPI_Recv(in, 8, MPI_CHAR, worker, 1, WORLD, QUIET);
        if (culprit == 0) work(12, 0);
        MPI_Send(out, SMALL, MPI_CHAR, worker, 2, WORLD);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    const char *kind = argv[1];
    culprit = atoi(argv[2]);
    MPI_Barrier(WORLD);
    for (int step = 0; step < STEPS; step++) {
        if (!strcmp(kind, "pairs")) pairs(SMALL);
        else if (!strcmp(kind, "large_pairs")) pairs(LARGE);
        else if (!strcmp(kind, "pairs_and_barrier")) pairs(SMALL), MPI_Barrier(WORLD);
        else if (!strcmp(kind, "pipeline")) pipeline();
        else if (!strcmp(kind, "halo")) halo(1);
        else if (!strcmp(kind, "posted_halo")) halo(0);
        else if (!strcmp(kind, "master_worker")) master_worker();
        else if (!strcmp(kind, "broadcast")) work(10, 30), MPI_Bcast(out, SMALL, MPI_CHAR, 1, WORLD);
        else if (!strcmp(kind, "reduce")) work(10, 30), MPI_Reduce(out, in, 8, MPI_INT, MPI_SUM, 0, WORLD);
        else work(10, 30), MPI_Allreduce(out, in, 8, MPI_INT, MPI_SUM, WORLD);
    }
    MPI_Finalize();
    return 0;
}
