#include "unit.h"

#include <string.h>

#include "guest/agent/encryption.h"
#include "prolog-epilog/common/cgroup.h"
#include "prolog-epilog/common/host.h"
#include "prolog-epilog/sev/shape.h"
#include "spank_tee/ports.h"

TEST(the_job_gets_back_exactly_the_memory_it_asked_for)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(2);
    for (int round = 0; round < 100000; round++) {
        uint64_t asked = g_rand_int_range(chance, 1, round % 2 ? 2000 : 8 << 20);
        uint64_t base = g_rand_int_range(chance, 128, 1024);
        uint64_t percent = g_rand_int_range(chance, 0, 20);
        uint64_t allocated = asked + base + (asked * percent + 99) / 100; /* as the filter does */
        struct memory_split split;
        assert_true(split_memory(allocated, base, percent, &split, nullptr));
        assert_int_equal(split.job_mib, asked);
        assert_in_range(split.guest_mib, asked + base / 3, allocated - base / 2);
    }
}

TEST(too_little_memory_names_the_remedy)
{
    g_autoptr(GError) error = nullptr;
    assert_false(split_memory(384, 384, 4, &(struct memory_split){}, &error));
    assert_contains(error->message, "raise --mem");
}

static void assert_folders(const char *membership, const char *expected)
{
    g_auto(GStrv) folders = cgroup_folders("/r", membership, "12", nullptr);
    g_autofree char *joined = folders ? g_strjoinv(" ", folders) : g_strdup("none");
    assert_string_equal(joined, expected);
}

TEST(our_cgroup_lies_beside_the_steps)
{
    assert_folders("0::/system.slice/slurmstepd.scope/job_12/step_extern/slurm\n",
                   "/r/sys/fs/cgroup/system.slice/slurmstepd.scope/job_12/tee");
    assert_folders("6:freezer:/slurm/uid_5/job_12\n4:memory:/slurm/uid_5/job_12/step_extern\n"
                   "1:name=systemd:/system.slice/slurmd.service\n0::/\n",
                   "/r/sys/fs/cgroup/freezer/slurm/uid_5/job_12/tee "
                   "/r/sys/fs/cgroup/memory/slurm/uid_5/job_12/tee");
    assert_folders("6:freezer:/slurm/uid_5/job_12\n4:memory:/\n", "none");
    assert_folders("0::/slurm/job_112\n", "none");
}

TEST(a_cpu_flag_is_a_whole_word)
{
    assert_true(host_has_cpu_flag(TEST_DATA "/epyc", "svm"));
    assert_true(host_has_cpu_flag(TEST_DATA "/epyc", "sev_es"));
    assert_false(host_has_cpu_flag(TEST_DATA "/epyc", "sme"));
    assert_false(host_has_cpu_flag(TEST_DATA "/absent", "svm"));
}

TEST(a_guest_has_only_the_protections_that_its_kernel_lists)
{
    const char *es = "<6>[0.1] Memory Encryption Features active: AMD SEV SEV-ES\n<6> SEV-SNP\n";
    assert_true(encryption_active(es, "sev"));
    assert_true(encryption_active(es, "sev-es"));
    assert_false(encryption_active(es, "sev-snp"));
    assert_false(encryption_active("Memory Encryption Features active: AMD SME\n", "sev"));
    assert_false(encryption_active("Command line: SEV\n", "sev"));
}

TEST(port_lists)
{
    uint16_t ports[MAX_PORTS] = {};
    assert_int_equal(parse_ports("1024,65535", ports), 2);
    assert_int_equal(ports[1], 65535);
    const char *bad[] = {"", "1023", "65536", "2000,", ",2000", "2000 ", "18446744073709553616"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_int_equal(parse_ports(bad[i], ports), -1);
}

int main()
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_job_gets_back_exactly_the_memory_it_asked_for),
        cmocka_unit_test(too_little_memory_names_the_remedy),
        cmocka_unit_test(our_cgroup_lies_beside_the_steps),
        cmocka_unit_test(a_cpu_flag_is_a_whole_word),
        cmocka_unit_test(a_guest_has_only_the_protections_that_its_kernel_lists),
        cmocka_unit_test(port_lists),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
