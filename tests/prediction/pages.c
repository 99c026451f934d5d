/*
 * A program whose page loads are known.
 *
 *     pages run|count PATTERN MIB ACCESSES THREADS EPC_MIB
 *
 * `run` makes the accesses. `count` feeds the same pages to an exact model of an EPC that evicts
 * the least recently used, and prints its loads.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 4096, PAGES_PER_MIB = 256, MOST_THREADS = 8 };
enum pattern { STREAM, RANDOM, CHASE, SKEWED, HOT, PHASES, PATTERNS };

static const char *const names[PATTERNS] = {"stream", "random", "chase", "skewed", "hot", "phases"};
static enum pattern pattern;
static uint64_t pages, accesses, threads;
static volatile uint64_t *memory;

static uint64_t next_page(uint64_t index, uint64_t thread, uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    uint64_t draw = *state >> 32;
    uint64_t share = pages / threads;

    switch (pattern) {
    case STREAM:
        return thread * share + index % share;
    case SKEWED: /* as the vertices of a graph: a few are wanted far more often */
        return (((draw * draw) >> 32) * pages) >> 32;
    case HOT: /* much memory, little of it in use */
        return (draw * (pages / 16)) >> 32;
    case PHASES: /* one pass over everything, then three times as long in a corner */
        return index / pages % 4 ? index % (pages / 8) : index % pages;
    default:
        return (draw * pages) >> 32;
    }
}

static void *run(void *argument)
{
    uint64_t thread = *(uint64_t *)argument;
    uint64_t state = thread;
    uint64_t words = pattern == STREAM || pattern == PHASES ? PAGE / sizeof(uint64_t) : 1;

    for (uint64_t index = 0; index < accesses; index++) {
        uint64_t page = next_page(index, thread, &state);
        uint64_t first = page * (PAGE / sizeof(uint64_t)) + (words > 1 ? 0 : (state >> 20) % 512);
        uint64_t sum = 0;

        for (uint64_t word = 0; word < words; word++)
            sum = sum * 3 + memory[first + word];
        if (pattern == CHASE || words > 1)
            state += sum; /* always zero, but the processor must wait to know */
    }
    return nullptr;
}

static uint64_t count(uint64_t capacity)
{
    /* A ring of the resident pages by age, through an extra entry that stands for its ends. */
    struct entry {
        uint32_t newer, older, resident;
    } *ring = calloc(pages + 1, sizeof(*ring));
    uint64_t states[MOST_THREADS] = {0, 1, 2, 3, 4, 5, 6, 7};
    uint64_t loads = 0;

    if (!ring)
        abort();
    ring[pages].newer = ring[pages].older = pages;
    for (uint64_t step = 0; step < pages + accesses * threads; step++) {
        uint64_t later = step - pages; /* the first pass fills the memory */
        uint64_t page = step < pages
                            ? step
                            : next_page(later / threads, later % threads, &states[later % threads]);

        if (ring[page].resident || ++loads > capacity) {
            uint64_t out = ring[page].resident ? page : ring[pages].newer;

            ring[ring[out].newer].older = ring[out].older;
            ring[ring[out].older].newer = ring[out].newer;
            ring[out].resident = 0;
        }
        ring[page] = (struct entry){.newer = pages, .older = ring[pages].older, .resident = 1};
        ring[ring[page].older].newer = page;
        ring[pages].older = page;
    }
    free(ring);
    return loads;
}

int main(int argc, char **argv)
{
    pthread_t workers[MOST_THREADS];
    uint64_t numbers[MOST_THREADS];

    if (argc != 7)
        return 2;
    while (pattern < PATTERNS && strcmp(names[pattern], argv[2]) != 0)
        pattern++;
    pages = strtoull(argv[3], nullptr, 10) * PAGES_PER_MIB;
    accesses = strtoull(argv[4], nullptr, 10);
    threads = strtoull(argv[5], nullptr, 10);
    if (pattern == PATTERNS || pages < PAGES_PER_MIB || threads < 1 || threads > MOST_THREADS)
        return 2;
    if (strcmp(argv[1], "count") == 0)
        return printf("%ju\n", (uintmax_t)count(strtoull(argv[6], nullptr, 10) * PAGES_PER_MIB)) <
               0;

    memory = aligned_alloc(PAGE, pages * PAGE);
    if (!memory)
        return 1;
    for (uint64_t page = 0; page < pages; page++)
        for (uint64_t word = 0; word < PAGE / sizeof(uint64_t); word++)
            memory[page * (PAGE / sizeof(uint64_t)) + word] = 0;
    uint64_t started = 0;
    for (; started < threads; started++) {
        numbers[started] = started;
        if (pthread_create(&workers[started], nullptr, run, &numbers[started]) != 0)
            return 1;
    }
    while (started > 0)
        pthread_join(workers[--started], nullptr);
    return 0;
}
