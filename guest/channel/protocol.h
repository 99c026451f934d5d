/*
 * The protocol between host and guest, for both of them.
 *
 * A session is one process that runs on the far side:
 *
 *     relay --UNIX socket--> router --virtio-serial port--> runner --> the process
 *
 * Tasks go from the host to the guest on one port, and Slurm commands go the other way on a second.
 * Session 0 of the tasks port is the conversation between the supervisor and the agent.
 * Both ends are x86-64, so numbers travel as they lie in memory.
 */
#pragma once

#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <termios.h>
#include <time.h>

#include "io.h"

#define PROTOCOL_VERSION 2

#define PORT_TASKS "tee.tasks"
#define PORT_COMMANDS "tee.commands"
#define PORT_FILES "tee.files" /* the kernel's FUSE messages; one numbered 0 gets no reply */

constexpr size_t MAX_FILE_TRANSFER = 1024 * 1024;
constexpr size_t MAX_FILE_MESSAGE = MAX_FILE_TRANSFER + 8192;
constexpr size_t MAX_REQUEST = 8 * 1024 * 1024; /* Linux takes 6 MiB of arguments and environment */
constexpr size_t MAX_FACTS = 4096;
constexpr size_t MAX_CHUNK = 512 * 1024;
constexpr int MAX_SESSIONS = 4096;
constexpr size_t STREAM_WINDOW = 1024 * 1024; /* bytes of a stream that may be under way */

/*
 * Linux moves 4 KiB at a time into a port, and 32 KiB out. So bulk data go through the window, a
 * small disk whose file the host's parts have open. The guest chooses the slots.
 *
 * A FUSE_READ or FUSE_WRITE names one in its padding, counting from 1. Such a write has its data
 * there. If the host uses a read's, the reply's `error` is the number of bytes there. Output has
 * the slots after those, and FRAME_BULK.
 */
constexpr size_t SLOT_SIZE = MAX_FILE_TRANSFER;
constexpr int FILE_SLOTS = 8;
constexpr int OUTPUT_SLOTS = 2;

static inline off_t slot_offset(uint32_t slot)
{
    return (off_t)(slot * SLOT_SIZE);
}

enum frame_type {
    /* The streams. An empty frame ends one. */
    FRAME_STDIN,
    FRAME_STDOUT,
    FRAME_STDERR,
    FRAME_PMI_OUT, /* an MPI rank's socket to slurmstepd, from the rank */
    FRAME_PMI_IN,  /* and to it */

    FRAME_CREDIT, /* struct credit */
    FRAME_EXEC,   /* struct exec_head, groups, then the folder, arguments and environment */
    FRAME_SIGNAL, /* struct signal_request */
    FRAME_RESIZE, /* struct winsize */
    FRAME_EXIT,   /* a wait status */
    FRAME_OPEN,   /* router to relay: the far side is up */
    FRAME_NOTICE, /* router to relay: text for the user */
    FRAME_ALIVE,  /* relay to router: not stopped */
    FRAME_FREEZE, /* router to runner: 1 while the relay is stopped, then 0 */
    FRAME_CLOSE,  /* router to runner: the relay is gone */
    FRAME_BULK,   /* struct bulk: output in the window. The router returns it in session 0. */

    FRAME_HELLO = 16, /* agent: PROTOCOL_VERSION. Its number and form never change. */
    FRAME_SETUP,      /* supervisor: fields that describe the job */
    FRAME_READY,      /* agent */
    FRAME_FAILED,     /* agent: text that says why it can't go on */
    FRAME_FACTS,      /* agent: fields of whole numbers */
    FRAME_CLOCK,      /* supervisor: struct timespec */
    FRAME_STOP,       /* supervisor: end all tasks. The agent echoes it once they are gone. */
    FRAME_KEY,        /* agent: its public key for the job's network */
    FRAME_PEERS,      /* supervisor: fields that describe the job's other guests */
    FRAME_MEETING,    /* a part to its supervisor: see report_meeting */
    FRAME_TYPES
};

constexpr int STREAMS = FRAME_PMI_IN + 1;
constexpr int KEY_SIZE = 32;

/* Whether a stream flows towards the process. */
static inline bool is_input(unsigned stream)
{
    return stream == FRAME_STDIN || stream == FRAME_PMI_IN;
}

struct frame_header {
    uint32_t type, session, size;
};

struct frame {
    enum frame_type type;
    uint32_t session;
    size_t size;
    const char *data; /* not aligned; valid until its buffer is next filled */
};

struct credit {
    uint32_t stream;
    uint32_t bytes; /* 0 means that the stream's reader has closed it */
};

struct bulk {
    uint32_t stream, slot, size;
};

struct signal_request {
    uint32_t number;
    uint32_t to_others; /* to every process of the session but the first, in place of the first */
};

enum {
    EXEC_TERMINAL = 1,      /* stdin and stdout are one terminal */
    EXEC_JOINED_STDERR = 2, /* stderr is the same file as stdout, and shares its stream */
};

constexpr int CPU_MASK_BITS = 8192;
constexpr int LIMIT_COUNT = 16;

struct exec_head {
    uint32_t flags, step, umask, gid;
    int32_t nice;
    uint32_t pmi_fd; /* or 0 */
    uint32_t group_count, argc, envc;
    struct rlimit limits[LIMIT_COUNT];
    cpu_set_t cpus[CPU_MASK_BITS / CPU_SETSIZE];
    struct termios modes;
    struct winsize window;
};

struct exec_request {
    struct exec_head head;
    gid_t *groups;
    char *folder;
    char **argv, **env;
};

void frame_put(struct buffer *out, enum frame_type type, uint32_t session, const void *data,
               size_t size);
/* For data that are read into place: room for `most` bytes, then the frame of those that came. */
char *frame_reserve(struct buffer *out, size_t most);
void frame_commit(struct buffer *out, enum frame_type type, uint32_t session, size_t size);
/* 1 with a frame whose size suits its type, 0 if more bytes are needed, -1 for a bad frame. */
int frame_take(struct buffer *in, struct frame *frame);

/* The same for blocking descriptors. */
bool frame_send(int fd, enum frame_type type, const void *data, size_t size);
bool frame_receive(int fd, struct buffer *in, struct frame *frame);

/* Fills in argc and envc. */
void exec_encode(const struct exec_request *request, struct buffer *out);
/* One allocation, for free(); nullptr if the frame is malformed. */
struct exec_request *exec_decode(const struct frame *frame);

/* Fields are "name=value" strings, each ended by a NUL. A name may come several times. */
[[gnu::format(printf, 3, 4)]] void field_put(struct buffer *out, const char *name,
                                             const char *format, ...);
/* The field after `previous`, or the first for nullptr. */
const char *field_next(const struct frame *frame, const char *previous);
/* The next value of that name after the value `previous`, or the first for nullptr. */
const char *field_get(const struct frame *frame, const char *name, const char *previous);
