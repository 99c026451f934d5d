/* libFuzzer: a guest's requests, to the file server, in a folder that it can't leave. */
#include <string.h>
#include <unistd.h>

#include "prolog-epilog/files/files.h"

/* In place of server.c. */
void files_reply(uint64_t, ssize_t, const void *, uint64_t)
{
}

/* The test that starts it gives it an empty folder as its working folder, and no rights. */
int LLVMFuzzerInitialize(int *, char ***)
{
    if (getuid() == 0 || !nodes_start("."))
        abort();
    return 0;
}

static uint64_t last_node = FUSE_ROOT_ID, last_handle;

static void remember(uint32_t opcode, const char *reply, ssize_t size)
{
    size_t entry = sizeof(struct fuse_entry_out), opening = sizeof(struct fuse_open_out);
    if (size < 0 || opcode == FUSE_READ || opcode == FUSE_READDIR || opcode == FUSE_READDIRPLUS)
        return;
    if ((size_t)size == entry || (size_t)size == entry + opening)
        memcpy(&last_node, reply, sizeof last_node);
    if ((size_t)size == opening || (size_t)size == entry + opening) {
        handle_remove(last_handle - 8); /* or descriptors run out */
        memcpy(&last_handle, reply + size - opening, sizeof last_handle);
    }
}

/* The input is a run of: opcode, choices, size, then that many bytes of the request's body. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    alignas(8) static char reply[MAX_FILE_TRANSFER];
    for (size_t at = 0; at + 3 <= size && at + 3 + data[at + 2] <= size; at += 3 + data[at + 2]) {
        size_t length = data[at + 2];
        g_autofree struct fuse_in_header *header = g_malloc(sizeof *header + length);
        *header = (struct fuse_in_header){.len = sizeof *header + length,
                                          .opcode = data[at] % 64,
                                          .nodeid = data[at + 1] & 1 ? last_node : FUSE_ROOT_ID};
        memcpy(header + 1, data + at + 3, length);
        if ((data[at + 1] & 6) && length >= sizeof last_handle)
            memcpy(header + 1, data[at + 1] & 2 ? &last_handle : &last_node, sizeof last_handle);
        ssize_t result = files_dispatch(header, reply);
        if (result > (ssize_t)sizeof reply || (result < -4095 && result != NO_REPLY))
            abort();
        remember(header->opcode, reply, result);
    }
    return 0;
}
