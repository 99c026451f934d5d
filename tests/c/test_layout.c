#include "unit.h"

#include <string.h>

#include "prolog-epilog/sev/layout.h"
#include "prolog-epilog/sev/shape.h"

/* Four nodes in two sockets, of four cores each. CPU n and CPU n + 16 share a core. */
static struct topology *epyc(const char *cpus)
{
    struct topology *host = topology_new();
    host->node_count = 4;
    for (unsigned node = 0; node < 4; node++) {
        host->memory_mib[node] = 1000;
        for (unsigned other = 0; other < 4; other++)
            host->distance[node][other] = node == other ? 10 : node / 2 == other / 2 ? 16 : 32;
    }
    for (char *at = (char *)cpus; *at;) {
        unsigned number = strtoul(at, &at, 10);
        g_array_append_vals(host->cpus, &(struct host_cpu){number, number % 16 / 4, number % 16, 2},
                            1);
    }
    return host;
}

static void assert_layout(const struct topology *host, const char *policy, uint64_t mib,
                          const char *expected)
{
    g_autoptr(Layout) layout = layout_plan(host, &(struct layout_request){policy, mib, true});
    g_autoptr(GString) text = g_string_new(layout->policy);
    g_string_append_printf(text, "%s %ux%ux%u cpus", layout->notice ? "!" : "", layout->sockets,
                           layout->cores, layout->threads);
    for (guint i = 0; i < layout->cpus->len; i++)
        g_string_append_printf(text, " %u", g_array_index(layout->cpus, unsigned, i));
    for (unsigned i = 0; i < layout->share_count; i++)
        g_string_append_printf(text, ", %u on %u", (unsigned)layout->shares[i].memory_mib,
                               layout->shares[i].node);
    assert_string_equal(text->str, expected);
}

TEST(threads_of_a_core_are_neighbours_in_the_guest)
{
    g_autoptr(Topology) whole = epyc("0 4 16 20"), partial = epyc("0 1 4 16");
    assert_layout(whole, "", 600, "interleave 1x2x2 cpus 0 16 4 20, 300 on 0, 300 on 1");
    assert_layout(whole, "mirror", 600, "mirror 2x1x2 cpus 0 16 4 20, 300 on 0, 300 on 1");
    assert_layout(partial, "mirror", 800, "mirror 4x1x1 cpus 0 16 1 4, 600 on 0, 200 on 1");
    assert_layout(partial, "local", 800, "local 1x4x1 cpus 0 16 1 4, 800 on 0");
}

TEST(memory_beyond_the_cpus_nodes_goes_to_the_nearest)
{
    g_autoptr(Topology) host = epyc("12");
    assert_layout(host, "interleave", 1500, "interleave 1x1x1 cpus 12, 750 on 3, 750 on 2");
    assert_layout(host, "local", 1500, "interleave! 1x1x1 cpus 12, 750 on 3, 750 on 2");
    assert_layout(host, "mirror", 1500, "interleave! 1x1x1 cpus 12, 750 on 3, 750 on 2");
}

TEST(cpus_without_memory_join_the_nearest_node)
{
    g_autoptr(Topology) host = epyc("0 8 12");
    host->memory_mib[2] = 0;
    assert_layout(host, "mirror", 600, "mirror 3x1x1 cpus 0 8 12, 200 on 0, 400 on 3");
    host->node_count = 0;
    assert_layout(host, "mirror", 600, "interleave 1x3x1 cpus 0 8 12");
}

TEST(mirror_falls_back_where_memory_cannot_be_bound)
{
    g_autoptr(Topology) host = epyc("0 8");
    g_autoptr(Layout) layout = layout_plan(host, &(struct layout_request){"mirror", 600, false});
    assert_string_equal(layout->policy, "interleave");
    assert_contains(layout->notice, "can't bind encrypted memory");
}

TEST(a_guest_gets_whole_cores_up_to_its_limit)
{
    g_autoptr(Topology) host = epyc("");
    for (unsigned cpu = 0; cpu < 256; cpu++)
        g_array_append_vals(host->cpus, &(struct host_cpu){cpu, cpu % 128 / 32, cpu % 128, 2}, 1);
    g_autoptr(Layout) layout = layout_plan(host, &(struct layout_request){"", 600, true});
    assert_int_equal(layout->cores, 127);
    assert_int_equal(layout->threads, 2);
    assert_int_equal(layout->spare_cpus, 2);
}

TEST(only_memory_beyond_a_share_is_misplaced)
{
    g_autoptr(Topology) host = epyc("0 4");
    g_autoptr(Layout) layout = layout_plan(host, &(struct layout_request){"", 600, true});
    assert_int_equal(layout_misplaced_mib(layout, (uint64_t[MAX_NUMA_NODES]){100, 0}), 0);
    assert_int_equal(layout_misplaced_mib(layout, (uint64_t[MAX_NUMA_NODES]){550, 0, 50}), 300);
    assert_int_equal(layout_misplaced_mib(layout, (uint64_t[MAX_NUMA_NODES]){400, 400}), 0);
}

TEST(any_allocation_gets_a_shape_that_qemu_accepts)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(3);
    for (int round = 0; round < 5000; round++) {
        g_autoptr(GString) cpus = g_string_new("0");
        for (unsigned cpu = 1; cpu < 32; cpu++)
            if (g_rand_int_range(chance, 0, 8) < round % 9)
                g_string_append_printf(cpus, " %u", cpu);
        g_autoptr(Topology) host = epyc(cpus->str);
        for (unsigned node = 1; node < 4; node++)
            host->memory_mib[node] = (uint64_t)g_rand_int_range(chance, 0, 4) * 700;
        uint64_t mib = (uint64_t)g_rand_int_range(chance, 100, 1500) * 2, placed = 0;
        const char *policy = (const char *[]){"interleave", "mirror", "local"}[round / 9 % 3];
        g_autoptr(Layout) layout = layout_plan(host, &(struct layout_request){policy, mib, true});

        assert_int_equal(layout->sockets * layout->cores * layout->threads, host->cpus->len);
        assert_int_equal(layout->notice != nullptr, strcmp(layout->policy, policy) != 0);
        for (unsigned i = 0; i < layout->share_count; i++) {
            assert_true(host->memory_mib[layout->shares[i].node] > 0);
            placed += layout->shares[i].memory_mib;
            if (strcmp(layout->policy, "mirror") == 0)
                assert_int_equal(layout->shares[i].vcpus % (layout->cores * layout->threads), 0);
        }
        assert_in_range(placed, mib - (strcmp(layout->policy, "interleave") ? 0 : 3), mib);
    }
}

TEST(bounce_buffers_grow_only_with_what_can_pay_for_them)
{
    assert_int_equal(io_shape(700, 64).bounce_mib, 64);
    assert_int_equal(io_shape(1 << 20, 1).bounce_mib, 64);
    assert_int_equal(io_shape(32 << 10, 64).queues, 5);
    assert_int_equal(io_shape(1 << 20, 128).bounce_mib, 1024);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_of_a_core_are_neighbours_in_the_guest),
        cmocka_unit_test(memory_beyond_the_cpus_nodes_goes_to_the_nearest),
        cmocka_unit_test(cpus_without_memory_join_the_nearest_node),
        cmocka_unit_test(mirror_falls_back_where_memory_cannot_be_bound),
        cmocka_unit_test(a_guest_gets_whole_cores_up_to_its_limit),
        cmocka_unit_test(only_memory_beyond_a_share_is_misplaced),
        cmocka_unit_test(any_allocation_gets_a_shape_that_qemu_accepts),
        cmocka_unit_test(bounce_buffers_grow_only_with_what_can_pay_for_them),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
