/*
 * The sealed guest's one port to the host, which is not trusted. A message is its type and size,
 * each 32 bits and little-endian, then its data. sealing/slurm_tee_seal/carrier.py is the other
 * end.
 */
#pragma once

#include <stddef.h>

#define SEALED_PORT "tee.sealed"
constexpr size_t MAX_MESSAGE = 1024 * 1024;
constexpr int MAX_PARTS = 18; /* of a bundle, each a disk; as in manifest.py */

enum message {
    /* The guest sends these, and the host answers with the same type. */
    MESSAGE_START = 0,   /* the answer is JSON: the manifest's text, and an array index or null */
    MESSAGE_REPORT = 1,  /* under emulation: REPORT_DATA, answered by a report */
    MESSAGE_RECEIVE = 3, /* the answer is bytes from the broker; none once it has hung up */

    MESSAGE_STOP = 4, /* from the host, at any time: end the job, and send what there is */

    /* The guest sends these, and gets no answer. */
    MESSAGE_SEND = 2,    /* bytes for the broker */
    MESSAGE_RESULTS = 5, /* more of the encrypted results */
    MESSAGE_RECEIPT = 6, /* the outcome, a newline, and the receipt */
    MESSAGE_FAILED = 7,  /* why there will be no receipt */
    MESSAGE_RUNNING = 8, /* the script has started */
    /* Once the host has asked to stop, these two go before the results, or before their rest. */
    MESSAGE_LOGS = 9,          /* more of the encrypted status and logs */
    MESSAGE_LOGS_RECEIPT = 10, /* as MESSAGE_RECEIPT */
};

struct bytes {
    char *data; /* from port_ask, followed by a NUL */
    size_t size;
};

void port_use(int fd);
void port_send(enum message type, const void *data, size_t size);
/* The answer is for free(). */
struct bytes port_ask(enum message type, const void *data, size_t size);
/* Waits until the host asks to stop, `other` can be read, or the time is up. */
void port_wait(int other, int timeout_ms);
bool port_stop_asked();

/* Tells the host why, and ends. The text must hold nothing that was decrypted. */
[[noreturn, gnu::format(printf, 1, 2)]] void give_up(const char *format, ...);
/* Stays until the host has read everything and hung up. */
[[noreturn]] void port_linger();
