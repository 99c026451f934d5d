#include "unit.h"

#include <string.h>
#include <sys/socket.h>

#include "guest/channel/router.h"
#include "guest/channel/scope.h"

TEST(frames_survive_any_split_of_the_stream)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    static char data[MAX_CHUNK];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (char)g_rand_int(chance);
    struct buffer wire = {}, in = {};
    size_t sizes[200];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        sizes[i] = g_rand_int_range(chance, 0, i % 10 ? 50 : MAX_CHUNK + 1);
        frame_put(&wire, FRAME_STDOUT, i, data, sizes[i]);
    }
    size_t taken = 0;
    while (buffer_size(&wire) > 0) {
        size_t piece = g_rand_int_range(chance, 1, 3000);
        piece = MIN(piece, buffer_size(&wire));
        buffer_append(&in, wire.data + wire.start, piece);
        wire.start += piece;
        for (struct frame frame; frame_take(&in, &frame) > 0; taken++) {
            assert_int_equal(frame.session, taken);
            assert_int_equal(frame.size, sizes[taken]);
            assert_memory_equal(frame.data, data, frame.size);
        }
    }
    assert_int_equal(taken, COUNT_OF(sizes));
    assert_true(in.capacity < 8 * MAX_CHUNK);
    buffer_free(&wire);
    buffer_free(&in);
}

TEST(a_frame_past_a_limit_is_refused_before_its_body)
{
    const struct frame_header bad[] = {
        {FRAME_TYPES, 0, 0}, {FRAME_STDOUT, 1, MAX_CHUNK + 1}, {FRAME_EXEC, 1, MAX_REQUEST + 1},
        {FRAME_EXIT, 1, 3},  {FRAME_FACTS, 0, MAX_FACTS + 1},  {FRAME_EXEC, 1, 8},
        {FRAME_READY, 0, 1},
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct buffer in = {};
        buffer_append(&in, &bad[i], sizeof bad[i]);
        assert_int_equal(frame_take(&in, &(struct frame){}), -1);
        buffer_free(&in);
    }
}

TEST(text_must_end_within_its_frame)
{
    struct buffer in = {};
    frame_put(&in, FRAME_FAILED, 0, "abc", 3);
    assert_int_equal(frame_take(&in, &(struct frame){}), -1);
    buffer_free(&in);
}

TEST(a_request_arrives_as_it_was_sent_or_not_at_all)
{
    struct exec_request sent = {.head = {.group_count = 2, .umask = 027},
                                .groups = (gid_t[]){7, 42100},
                                .folder = "/a b",
                                .argv = (char *[]){"run", "", "x\ny", nullptr},
                                .env = (char *[]){"A=1", nullptr}};
    struct buffer out = {};
    exec_encode(&sent, &out);
    struct frame frame = {FRAME_EXEC, 1, buffer_size(&out), out.data};
    AUTO_FREE struct exec_request *got = exec_decode(&frame);
    assert_int_equal(got->head.umask, 027);
    assert_int_equal(got->groups[1], 42100);
    assert_string_equal(got->folder, sent.folder);
    assert_true(g_strv_equal((const char **)got->argv, (const char **)sent.argv));
    assert_true(g_strv_equal((const char **)got->env, (const char **)sent.env));

    frame.size -= sizeof "A=1";
    assert_null(exec_decode(&frame));
    frame.size += sizeof "A=1";
    ((struct exec_head *)out.data)->envc = 0;
    assert_null(exec_decode(&frame));
    ((struct exec_head *)out.data)->argc = UINT32_MAX;
    assert_null(exec_decode(&frame));
    buffer_free(&out);
}

TEST(fields_repeat_and_are_not_confused_by_their_values)
{
    struct buffer out = {};
    field_put(&out, "cpus", "cpu=9");
    field_put(&out, "cpu", "%d", 1);
    field_put(&out, "cpu", "%s", "");
    struct frame frame = {FRAME_SETUP, 0, buffer_size(&out), out.data};
    const char *first = field_get(&frame, "cpu", nullptr);
    const char *second = field_get(&frame, "cpu", first);
    assert_string_equal(first, "1");
    assert_string_equal(second, "");
    assert_null(field_get(&frame, "cpu", second));
    buffer_free(&out);
}

/* How the router takes these announcements of output, from a guest that reads no answer. */
static enum router_result announce(const struct bulk *bulks, size_t count)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    AUTO_CLOSE int port = ends[0];
    AUTO_CLOSE int guest = ends[1];
    struct router router = {.port = port, .listener = -1, .window = -1};
    for (size_t i = 0; i < count; i++)
        frame_put(&router.in, FRAME_BULK, 1, &bulks[i], sizeof bulks[i]);
    enum router_result result = router_step(&router, guest, 0);
    router_free(&router);
    return result;
}

TEST(output_in_the_window_stays_within_a_free_slot)
{
    const struct bulk both[] = {{FRAME_STDOUT, 0, MAX_CHUNK}, {FRAME_STDERR, 1, 1}};
    assert_int_equal(announce(both, 2), ROUTER_OK);
    assert_int_equal(announce((struct bulk[]){both[0], both[0]}, 2), ROUTER_BAD_FRAME);
    const struct bulk bad[] = {{FRAME_STDOUT, OUTPUT_SLOTS, 1},
                               {FRAME_STDOUT, 0, MAX_CHUNK + 1},
                               {FRAME_STDIN, 0, 1},
                               {FRAME_EXIT, 0, 4}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(announce(&bad[i], 1), ROUTER_BAD_FRAME);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_survive_any_split_of_the_stream),
        cmocka_unit_test(a_frame_past_a_limit_is_refused_before_its_body),
        cmocka_unit_test(text_must_end_within_its_frame),
        cmocka_unit_test(a_request_arrives_as_it_was_sent_or_not_at_all),
        cmocka_unit_test(output_in_the_window_stays_within_a_free_slot),
        cmocka_unit_test(fields_repeat_and_are_not_confused_by_their_values),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
