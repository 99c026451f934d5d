/* The value of --tee-ports, which the plugin checks and the supervisor uses. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

constexpr int MAX_PORTS = 32;
#define PORTS_EXPECTED "up to 32 numbers from 1024 to 65535, with commas between them"

/* How many ports the list has, or -1 if it is no such list. */
static inline int parse_ports(const char *list, uint16_t ports[MAX_PORTS])
{
    for (int count = 0; count < MAX_PORTS && *list >= '0' && *list <= '9';) {
        char *end;
        unsigned long port = strtoul(list, &end, 10);
        if (port < 1024 || port > UINT16_MAX || (*end && *end != ','))
            break;
        ports[count++] = (uint16_t)port;
        if (!*end)
            return count;
        list = end + 1;
    }
    return -1;
}
