#include "protocol.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "scope.h"

#define EXACTLY(type) .least = sizeof(type), .most = sizeof(type)

static const struct {
    size_t least, most;
    bool strings; /* ends in a NUL */
} shapes[FRAME_TYPES] = {
    [FRAME_STDIN] = {.most = MAX_CHUNK},
    [FRAME_STDOUT] = {.most = MAX_CHUNK},
    [FRAME_STDERR] = {.most = MAX_CHUNK},
    [FRAME_PMI_OUT] = {.most = MAX_CHUNK},
    [FRAME_PMI_IN] = {.most = MAX_CHUNK},
    [FRAME_CREDIT] = {EXACTLY(struct credit)},
    [FRAME_EXEC] = {.least = sizeof(struct exec_head) + 1, .most = MAX_REQUEST, .strings = true},
    [FRAME_SIGNAL] = {EXACTLY(struct signal_request)},
    [FRAME_RESIZE] = {EXACTLY(struct winsize)},
    [FRAME_EXIT] = {EXACTLY(int32_t)},
    [FRAME_NOTICE] = {.most = MAX_FACTS},
    [FRAME_FREEZE] = {EXACTLY(uint8_t)},
    [FRAME_BULK] = {EXACTLY(struct bulk)},
    [FRAME_HELLO] = {EXACTLY(uint32_t)},
    [FRAME_SETUP] = {.least = 1, .most = MAX_REQUEST, .strings = true},
    [FRAME_FAILED] = {.least = 1, .most = MAX_FACTS, .strings = true},
    [FRAME_FACTS] = {.least = 1, .most = MAX_FACTS, .strings = true},
    [FRAME_CLOCK] = {EXACTLY(struct timespec)},
    [FRAME_KEY] = {.least = KEY_SIZE, .most = KEY_SIZE},
    [FRAME_MEETING] = {EXACTLY(uint8_t)},
    [FRAME_PEERS] = {.least = 1, .most = MAX_REQUEST, .strings = true},
};

char *frame_reserve(struct buffer *out, size_t most)
{
    return buffer_reserve(out, sizeof(struct frame_header) + most) + sizeof(struct frame_header);
}

void frame_commit(struct buffer *out, enum frame_type type, uint32_t session, size_t size)
{
    struct frame_header header = {.type = type, .session = session, .size = size};
    memcpy(out->data + out->end, &header, sizeof header);
    out->end += sizeof header + size;
}

void frame_put(struct buffer *out, enum frame_type type, uint32_t session, const void *data,
               size_t size)
{
    char *place = frame_reserve(out, size);
    if (size > 0)
        memcpy(place, data, size);
    frame_commit(out, type, session, size);
}

int frame_take(struct buffer *in, struct frame *frame)
{
    struct frame_header header;
    if (buffer_size(in) < sizeof header)
        return 0;
    memcpy(&header, in->data + in->start, sizeof header);
    if (header.type >= FRAME_TYPES || header.size < shapes[header.type].least ||
        header.size > shapes[header.type].most)
        return -1;
    if (buffer_size(in) < sizeof header + header.size)
        return 0;
    *frame = (struct frame){.type = header.type,
                            .session = header.session,
                            .size = header.size,
                            .data = in->data + in->start + sizeof header};
    if (shapes[header.type].strings && frame->data[frame->size - 1] != '\0')
        return -1;
    in->start += sizeof header + header.size;
    return 1;
}

bool frame_send(int fd, enum frame_type type, const void *data, size_t size)
{
    struct buffer out = {};
    frame_put(&out, type, 0, data, size);
    bool sent = write_all(fd, out.data, buffer_size(&out));
    buffer_free(&out);
    return sent;
}

bool frame_receive(int fd, struct buffer *in, struct frame *frame)
{
    int taken;
    while ((taken = frame_take(in, frame)) == 0)
        if (!buffer_fill(in, fd))
            return false;
    return taken > 0;
}

static uint32_t count_strings(char *const *strings)
{
    uint32_t count = 0;
    while (strings[count])
        count++;
    return count;
}

static void put_strings(struct buffer *out, char *const *strings)
{
    for (; *strings; strings++)
        buffer_append(out, *strings, strlen(*strings) + 1);
}

void exec_encode(const struct exec_request *request, struct buffer *out)
{
    struct exec_head head = request->head;
    head.argc = count_strings(request->argv);
    head.envc = count_strings(request->env);
    buffer_append(out, &head, sizeof head);
    buffer_append(out, request->groups, head.group_count * sizeof(gid_t));
    put_strings(out, (char *[]){request->folder, nullptr});
    put_strings(out, request->argv);
    put_strings(out, request->env);
}

static bool take_strings(char **cursor, const char *end, char **strings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (*cursor == end)
            return false;
        strings[i] = *cursor;
        *cursor += strlen(*cursor) + 1;
    }
    return true;
}

struct exec_request *exec_decode(const struct frame *frame)
{
    struct exec_head head;
    memcpy(&head, frame->data, sizeof head);
    size_t body_size = frame->size - sizeof head;
    size_t groups_size = head.group_count * sizeof(gid_t);
    size_t strings = (size_t)head.argc + head.envc;
    if (head.argc == 0 || head.group_count > NGROUPS_MAX || groups_size + strings >= body_size)
        return nullptr;

    struct exec_request *request =
        or_abort(calloc(1, sizeof *request + (strings + 2) * sizeof(char *) + body_size));
    request->head = head;
    request->argv = (char **)(request + 1);
    request->env = request->argv + head.argc + 1;
    request->groups = memcpy(request->env + head.envc + 1, frame->data + sizeof head, body_size);

    char *cursor = (char *)request->groups + groups_size;
    const char *end = (char *)request->groups + body_size;
    if (take_strings(&cursor, end, &request->folder, 1) &&
        take_strings(&cursor, end, request->argv, head.argc) &&
        take_strings(&cursor, end, request->env, head.envc) && cursor == end)
        return request;
    free(request);
    return nullptr;
}

void field_put(struct buffer *out, const char *name, const char *format, ...)
{
    AUTO_FREE char *value = nullptr;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&value, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    buffer_append(out, name, strlen(name));
    buffer_append(out, "=", 1);
    buffer_append(out, value, (size_t)length + 1);
}

const char *field_next(const struct frame *frame, const char *previous)
{
    const char *field = previous ? previous + strlen(previous) + 1 : frame->data;
    return field < frame->data + frame->size ? field : nullptr;
}

const char *field_get(const struct frame *frame, const char *name, const char *previous)
{
    size_t length = strlen(name);
    for (const char *field = previous; (field = field_next(frame, field));)
        if (strncmp(field, name, length) == 0 && field[length] == '=')
            return field + length + 1;
    return nullptr;
}
