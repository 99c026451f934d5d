/*
 * link PORT: serves. link PORT HOST: prints the median round trip in ms, then MiB/s.
 * The server answers each piece of data that ends with a 1.
 */
#include <err.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

constexpr int TRIPS = 201;
constexpr int SECONDS = 3;

static char data[1 << 17];

static double now()
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double trip(int fd)
{
    double start = now();
    char byte = 1;
    if (write(fd, &byte, 1) != 1 || read(fd, &byte, 1) != 1)
        err(1, "round trip");
    return now() - start;
}

static void measure(int fd)
{
    double trips[TRIPS], sent = 0;
    for (int i = 0; i < TRIPS; i++)
        trips[i] = trip(fd);
    qsort(trips, TRIPS, sizeof *trips, by_size);
    double start = now();
    while (now() - start < SECONDS)
        sent += (double)write(fd, data, sizeof data);
    trip(fd);
    printf("%f %f\n", trips[TRIPS / 2] * 1000, sent / (now() - start) / (1 << 20));
}

int main(int argc, char **argv)
{
    struct addrinfo *to, wanted = {AI_PASSIVE, AF_INET, SOCK_STREAM};
    if (argc < 2 || getaddrinfo(argv[2], argv[1], &wanted, &to))
        errx(2, "usage: link PORT [HOST]");
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (argc > 2 ? connect(fd, to->ai_addr, to->ai_addrlen)
                 : bind(fd, to->ai_addr, to->ai_addrlen) || listen(fd, 1))
        err(1, "port %s", argv[1]);
    if (argc > 2)
        measure(fd);
    for (int client; argc == 2 && (client = accept(fd, nullptr, nullptr)) >= 0; close(client))
        for (ssize_t got; (got = read(client, data, sizeof data)) > 0;)
            if (data[got - 1] && write(client, "\1", 1) != 1)
                break;
    return 0;
}
