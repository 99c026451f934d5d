/*
 * How the supervisors of a job on several nodes find each other and wait for each other.
 *
 * The first node runs a hub. In a round, every node sends it one message, and then gets all of
 * them. Messages are fields in MUNGE credentials of the job's user, so nobody else can join in.
 */
#pragma once

#include "guest/channel/protocol.h"
#include "prolog-epilog/common/error.h"

constexpr int MAX_MEMBERS = 1024;
constexpr size_t MAX_MEMBER_MESSAGE = 16 * 1024;

struct meeting {
    const char *id; /* of this run of this job */
    unsigned size;
    unsigned first_port, last_port;
    const char *munge_socket; /* "" for the default */
    int64_t deadline_ms;      /* on the monotonic clock */
};

/* hub.c */
/*
 * Binds a TCP socket to a port that the job's other nodes will try, and returns it. While it is
 * open, no other job takes that number, for TCP or for UDP.
 */
int meeting_reserve_port(const struct meeting *meeting, unsigned *port, GError **error);
/* Holds the rounds, then stops listening. At the deadline a round ends with whoever is there. */
bool meeting_host(const struct meeting *meeting, int reserved, unsigned rounds, GError **error);

/* member.c: appends the round's fields to `all`. Each node's come after a field node=RANK. */
bool meeting_attend(const struct meeting *meeting, const char *hub, unsigned rank,
                    const struct buffer *own, struct buffer *all, GError **error);
/* The IPv4 address of a name, as text. */
char *resolve(const char *name, GError **error);

/* message.c */
constexpr int PORTS_TO_TRY = 32;
unsigned port_to_try(const struct meeting *meeting, unsigned attempt);
bool message_send(const struct meeting *meeting, int fd, const struct buffer *fields,
                  GError **error);
/* Appends a message's fields, if it is the job's user's and for this run. */
bool message_open(const struct meeting *meeting, const struct frame *frame, struct buffer *fields,
                  GError **error);

static inline struct frame fields_of(const struct buffer *buffer)
{
    return (struct frame){.data = buffer->data, .size = buffer_size(buffer)};
}
