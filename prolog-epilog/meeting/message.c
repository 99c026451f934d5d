#include "meeting.h"

#include <munge.h>
#include <string.h>
#include <sys/socket.h>

#include "guest/channel/scope.h"

G_DEFINE_AUTO_CLEANUP_FREE_FUNC(munge_ctx_t, munge_ctx_destroy, nullptr)

unsigned port_to_try(const struct meeting *meeting, unsigned attempt)
{
    unsigned count = meeting->last_port - meeting->first_port + 1;
    /* Spread out, since jobs with neighbouring ids start together. */
    return meeting->first_port + (g_str_hash(meeting->id) % count * PORTS_TO_TRY + attempt) % count;
}

static munge_ctx_t new_context(const struct meeting *meeting)
{
    munge_ctx_t context = or_abort(munge_ctx_create());
    if (*meeting->munge_socket)
        munge_ctx_set(context, MUNGE_OPT_SOCKET, meeting->munge_socket);
    munge_ctx_set(context, MUNGE_OPT_UID_RESTRICTION, getuid());
    return context;
}

bool message_send(const struct meeting *meeting, int fd, const struct buffer *fields,
                  GError **error)
{
    struct buffer payload = {};
    buffer_append(&payload, meeting->id, strlen(meeting->id) + 1);
    buffer_append(&payload, fields->data, buffer_size(fields));
    g_auto(munge_ctx_t) context = new_context(meeting);
    AUTO_FREE char *credential = nullptr;
    munge_err_t result = munge_encode(&credential, context, payload.data, (int)payload.end);
    buffer_free(&payload);
    if (result != EMUNGE_SUCCESS)
        return fail(error, "MUNGE: %s", munge_ctx_strerror(context));
    return frame_send(fd, FRAME_PEERS, credential, strlen(credential) + 1) ||
           fail_errno(error, "the connection broke");
}

bool message_open(const struct meeting *meeting, const struct frame *frame, struct buffer *fields,
                  GError **error)
{
    g_auto(munge_ctx_t) context = new_context(meeting);
    AUTO_FREE char *payload = nullptr;
    int size = 0;
    uid_t sender;
    if (frame->type != FRAME_PEERS)
        return fail(error, "another program answered");
    if (munge_decode(frame->data, context, (void **)&payload, &size, &sender, nullptr))
        return fail(error, "MUNGE refuses the answer (%s), so check the nodes' clocks and keys",
                    munge_ctx_strerror(context));
    if (sender != getuid() || size == 0 || payload[size - 1] != '\0' ||
        strcmp(payload, meeting->id) != 0)
        return fail(error, "another job answered");
    size_t skipped = strlen(payload) + 1;
    buffer_append(fields, payload + skipped, size - skipped);
    return true;
}
