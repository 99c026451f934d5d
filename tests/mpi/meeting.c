/*
 * meeting ID SIZE FIRST LAST: plays the nodes from FIRST to LAST of a job's start, on this machine.
 * Prints the seconds that its two rounds took, and the size of the first one's table.
 */
#include "prolog-epilog/meeting/meeting.h"

#include <err.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

constexpr int ROUNDS = 2;
constexpr int DEADLINE_MS = 100'000;

static size_t attend(const struct meeting *meeting, unsigned rank)
{
    GError *error = nullptr;
    struct buffer own = {}, table = {}, ready = {};
    field_put(&own, "key", "%064u", rank);
    field_put(&own, "port", "61000");
    field_put(&own, "host", "node%04u.cluster.example", rank);
    if (!meeting_attend(meeting, "localhost", rank, &own, &table, &error) ||
        !meeting_attend(meeting, "localhost", rank, &(struct buffer){}, &ready, &error))
        errx(1, "%s", error->message);
    struct frame said = fields_of(&table);
    const char *key = nullptr;
    for (unsigned other = 0; other < meeting->size; other++)
        if (!(key = field_get(&said, "key", key)) || strtoul(key, nullptr, 10) != other)
            errx(1, "node %u lacks the key of node %u", rank, other);
    return said.size;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: meeting ID SIZE FIRST LAST");
    int64_t start = monotonic_ms();
    struct meeting meeting = {
        argv[1], strtoul(argv[2], nullptr, 10), 62000, 62999, "", start + DEADLINE_MS};
    unsigned first = strtoul(argv[3], nullptr, 10), port;
    if (first == 0 && fork() == 0)
        return !meeting_host(&meeting, meeting_reserve_port(&meeting, &port, nullptr), ROUNDS,
                             nullptr);
    for (unsigned rank = first + 1; rank <= strtoul(argv[4], nullptr, 10); rank++)
        if (fork() == 0)
            return attend(&meeting, rank) == 0;
    size_t table = attend(&meeting, first);
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return 1;
    printf("%.3f %zu\n", (double)(monotonic_ms() - start) / 1000, table);
    return 0;
}
