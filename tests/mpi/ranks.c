/* Passes a marker round a ring, then runs collectives. With an argument, that rank fails. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

constexpr int WORDS = 20'000;

/*
 * Over TCP, MPICH before 4.2 hangs in MPI_Finalize, natively too, if a rank finishes there before
 * another has begun to. It can't once all pairs have spoken and no rank is inside another call.
 */
static void await_all(int rank, int size)
{
    int sent[64] = {}, got[64];
    MPI_Alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, MPI_COMM_WORLD);
    char name[32];
    for (int other = 0; other <= size; other++) {
        snprintf(name, sizeof name, "done%d", other ? other - 1 : rank);
        while (other ? access(name, F_OK) : close(creat(name, 0600)))
            usleep(50000);
    }
}

int main(int argc, char **argv)
{
    int rank, size, neighbours;
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && strtol(argv[1], nullptr, 10) == rank)
        MPI_Abort(MPI_COMM_WORLD, 9);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);

    char sent[64] = "", got[64];
    snprintf(sent, sizeof sent, "%s-%d-of-%d", "MARKER", rank, size);
    MPI_Sendrecv(sent, sizeof sent, MPI_CHAR, (rank + 1) % size, 0, got, sizeof got, MPI_CHAR,
                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    static long own[WORDS], sums[WORDS];
    for (long i = 0; i < WORDS; i++)
        own[i] = i * (rank + 1);
    MPI_Allreduce(own, sums, WORDS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    MPI_Bcast(own, WORDS, MPI_LONG, size - 1, MPI_COMM_WORLD);
    printf("rank %d of %d, %d on its node, got %s, sum %ld, last's %ld\n", rank, size, neighbours,
           got, sums[WORDS - 1], own[WORDS - 1]);
    await_all(rank, size);
    return MPI_Finalize();
}
