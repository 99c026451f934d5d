#include "tests/c/unit.h"

#include <ftw.h>
#include <json-glib/json-glib.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "prolog-epilog/collect/epc.h"
#include "prolog-epilog/collect/figures.h"
#include "prolog-epilog/collect/observation.h"
#include "prolog-epilog/collect/placement.h"
#include "prolog-epilog/collect/profiler.h"
#include "prolog-epilog/collect/spool.h"
#include "prolog-epilog/collect/usage.h"

#define UNKNOWN UINT64_MAX
#define BOOTED "[supervisor]\nstarted_us=1000000\nready_ms=900\n"

/* Each test has a tree, figures and facts of its own. */
static char *root;
static GKeyFile *figures, *facts;
static GStringChunk *paths;

static int set_up(void **)
{
    root = g_dir_make_tmp(nullptr, nullptr);
    figures = g_key_file_new();
    facts = g_key_file_new();
    paths = g_string_chunk_new(256);
    return !root;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    return remove(path);
}

static int clean_up(void **)
{
    int failed = nftw(root, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    g_free(root);
    g_key_file_free(figures);
    g_key_file_free(facts);
    g_string_chunk_free(paths);
    return failed;
}

static char *at(const char *name)
{
    g_autofree char *path = g_build_filename(root, name, nullptr);
    return g_string_chunk_insert(paths, path);
}

static void put(const char *name, const char *text)
{
    g_autofree char *folder = g_path_get_dirname(at(name));
    g_mkdir_with_parents(folder, 0700);
    assert_true(g_file_set_contents_full(at(name), text, -1, 0, 0600, nullptr));
}

static uint64_t part(const char *name, const char *key)
{
    return g_key_file_has_key(figures, name, key, nullptr)
               ? g_key_file_get_uint64(figures, name, key, nullptr)
               : UNKNOWN;
}

static uint64_t value(const char *name)
{
    return part(name, FIGURE_VALUE);
}

static void assert_source(const char *name, const char *expected)
{
    g_autofree char *source = g_key_file_get_string(figures, name, FIGURE_SOURCE, nullptr);
    assert_string_equal(source, expected);
}

static struct run a_run(enum kind kind, const char *facts_text)
{
    assert_true(g_key_file_load_from_data(facts, facts_text, (gsize)-1, 0, nullptr));
    struct tally tally = {.first_start_us = 1100000, .last_exit_us = 5000000, .admitted = true};
    return (struct run){.kind = kind, .tally = tally, .figures = figures, .facts = facts};
}

static void sample(const char *own_cgroup)
{
    struct job_cgroups cgroups;
    assert_true(job_cgroups_find(&cgroups, (char *[]){at("other/tee"), at(own_cgroup), nullptr}));
    usage_sample(&cgroups, at("proc"), &(struct tally){.used[USED_READ] = 1000}, figures);
    job_cgroups_clear(&cgroups);
}

TEST(cgroup_v2_gives_the_tasks_figures_and_not_slurms_or_ours)
{
    put("job/cpu.stat", "usage_usec 2500007\nuser_usec 1\n");
    put("job/tee/cpu.stat", "usage_usec 7\n");
    put("job/tee/memory.stat", "anon 100\nfile_mapped 0\npgfault 30\npgmajfault 0\n");
    put("job/memory.stat",
        "anon_thp 9\nanon 400\nfile 9\nfile_mapped 40\npgfault 70\npgmajfault 2\n");
    put("job/step_0/user/task_0/cgroup.threads", "10\n11\n12\n");
    put("job/step_0/user/task_0/cgroup.procs", "10\n404\n");
    put("job/step_0/slurm/cgroup.threads", "20\n");
    put("job/step_extern/user/cgroup.threads", "21\n");
    put("job/tee/cgroup.threads", "22\n");
    put("proc/10/io", "rchar: 5\nwchar: 6\n");
    sample("job/tee");
    put("job/memory.stat", "anon 1\nfile_mapped 1\npgfault 90\npgmajfault 2\n");
    sample("job/tee");
    assert_int_equal(value("usage.cpu_seconds"), 2500000);
    assert_int_equal(value("usage.peak_memory_bytes"), 340);
    assert_int_equal(value("usage.minor_faults"), 58);
    assert_int_equal(value("usage.threads"), 3);
    assert_int_equal(value("usage.read_bytes"), 1005);
}

TEST(cgroup_v1_gives_what_its_hierarchies_have)
{
    put("cgroup/memory/job/memory.stat", "rss 0\ntotal_rss 300\ntotal_mapped_file 40\n");
    put("cgroup/cpuacct/job/cpuacct.usage", "2500000000\n");
    sample("cgroup/memory/job/tee");
    assert_int_equal(value("usage.cpu_seconds"), 2500000);
    assert_int_equal(value("usage.peak_memory_bytes"), 340);
    assert_int_equal(value("usage.minor_faults"), UNKNOWN);
    assert_int_equal(value("usage.threads"), UNKNOWN);
}

TEST(placement_is_qemus_own_memory_or_the_private_memory_if_that_is_more)
{
    g_autoptr(GArray) nodes = g_array_new(FALSE, FALSE, sizeof(unsigned));
    g_array_append_vals(nodes, (unsigned[]){0, 1, 2}, 3);
    put("tee/cgroup.procs", "7\n8\n");
    put("proc/7/comm", "tee-files\n");
    put("proc/8/comm", "qemu-kvm\n");
    put("proc/8/numa_maps", "1 default file=/usr/lib/a.so mapped=9 N0=9 kernelpagesize_kB=4\n"
                            "2 interleave:0-2 anon=5 N0=2 N1=3 kernelpagesize_kB=4\n"
                            "3 default file=/memfd:ram N3=1 N9999=1 kernelpagesize_kB=2048\n");
    placement_sample(at("tee"), at("proc"), nodes, figures);
    assert_int_equal(part("guest.numa_bytes", "0"), 2 * 4096);
    assert_int_equal(part("guest.numa_bytes", "2"), 0);
    assert_int_equal(part("guest.numa_bytes", "3"), 2 << 20);

    put("tee/memory.numa_stat", "anon N0=1 N1=1\nunevictable N0=4000000 N1=5000000 N2=0\n");
    placement_sample(at("tee"), at("proc"), nodes, figures);
    put("tee/memory.numa_stat", "");
    placement_sample(at("tee"), at("proc"), nodes, figures);
    assert_source("guest.numa_bytes", "cgroup");
    assert_int_equal(part("guest.numa_bytes", "1"), 5000000);
    assert_int_equal(part("guest.numa_bytes", "3"), UNKNOWN);
}

TEST(scones_counter_is_followed_through_its_wrap)
{
    struct epc_faults faults;
    put("module/isgx/parameters/sgx_loaded_back", "4294967290\n");
    epc_open(&faults, root, -1, EPC_RELOAD_SYMBOL);
    put("module/isgx/parameters/sgx_loaded_back", "4\n");
    epc_sample(&faults, figures);
    figure_set(figures, "usage.minor_faults", 77, "cgroup");
    epc_bound(figures);
    assert_int_equal(value("enclave.epc_faults"), 10);
    assert_source("enclave.epc_faults", "scone_driver");
    g_free(faults.driver);
}

TEST(with_no_better_source_minor_faults_bound_the_epc_faults)
{
    struct epc_faults faults;
    epc_open(&faults, root, -1, EPC_RELOAD_SYMBOL);
    epc_sample(&faults, figures);
    assert_int_equal(value("enclave.epc_faults"), UNKNOWN);
    struct run run = a_run(ENCLAVE, BOOTED "[container]\nenclaves=2\n");
    run.tally.used[USED_MINOR_FAULTS] = 77;
    conclude_figures(&run);
    assert_int_equal(value("enclave.epc_faults"), 77);
    assert_source("enclave.epc_faults", "minor_faults");
    assert_int_equal(value("enclave.created"), 2);
}

TEST(a_guest_cannot_make_its_figures_unfit_to_store)
{
    struct run run = a_run(GUEST, BOOTED "[hypervisor]\ndriver_ms=100\nrunning_ms=300\n[guest]\n"
                                         "agent_ms=9999999999999999999\npage_faults=1\n"
                                         "major_faults=5\nuser_us=9999999999999999999\n"
                                         "system_us=9999999999999999999\n");
    conclude_figures(&run);
    assert_int_equal(part("guest.boot_seconds", "kernel"), 600000);
    assert_int_equal(part("guest.boot_seconds", "agent"), 0);
    assert_int_equal(value("usage.run_seconds"), 5000000 - 1900000);
    assert_int_equal(value("usage.minor_faults"), 0);
    assert_true(value("usage.cpu_seconds") / 1000000 < (uint64_t)1 << 40);
    assert_int_equal(value("usage.threads"), UNKNOWN);
}

TEST(exits_are_unknown_if_the_guest_ran_before_they_were_counted)
{
    struct run run = a_run(GUEST, BOOTED "[hypervisor]\nrunning_ms=300\n");
    figure_set(figures, "guest.exits", 5, "tracepoint");
    g_key_file_set_int64(figures, NOTES, "counting_since_us", 1200000);
    g_key_file_set_int64(figures, NOTES, "counted_until_us", run.tally.last_exit_us);
    conclude_figures(&run);
    assert_int_equal(value("guest.exits"), 5);
    g_key_file_set_int64(figures, NOTES, "counting_since_us", 1400000);
    conclude_figures(&run);
    assert_int_equal(value("guest.exits"), UNKNOWN);
}

TEST(exits_are_unknown_if_the_collector_ended_before_the_job)
{
    struct run run = a_run(GUEST, BOOTED);
    figure_set(figures, "guest.exits", 5, "tracepoint");
    g_key_file_set_int64(figures, NOTES, "counted_until_us", run.tally.last_exit_us - 1);
    conclude_figures(&run);
    assert_int_equal(value("guest.exits"), UNKNOWN);
}

TEST(only_a_run_that_nothing_cut_short_is_completed)
{
    struct run run = a_run(GUEST, BOOTED);
    assert_string_equal(conclude_outcome(&run), "completed");
    run.slurm_status = 1;
    assert_string_equal(conclude_outcome(&run), "failed");
    run.tally.interrupted = true;
    assert_string_equal(conclude_outcome(&run), "killed");
    g_key_file_set_integer(facts, "guest", "oom_kills", 1);
    assert_string_equal(conclude_outcome(&run), "out_of_memory");
    run.tally.last_exit_us = 0;
    assert_string_equal(conclude_outcome(&run), "unknown");
    run.tally.admitted = false;
    assert_string_equal(conclude_outcome(&run), "refused");
}

TEST(only_plausible_numbers_are_taken_from_the_profiler)
{
    profiler_parse("no key file", figures);
    profiler_parse("[profile]\noverhead_seconds=nan\n[page_loads]\n0128=7\nsource=1\n64=-1\n"
                   "32=9223372036854775808\n[usage.threads]\nvalue=1\n",
                   figures);
    g_autofree char *text = g_key_file_to_data(figures, nullptr, nullptr);
    assert_string_equal(text, "[profile.page_loads]\nsource=referenced_bits\n128=7\n");
    profiler_parse("[profile]\noverhead_seconds=1.25\n", figures);
    assert_int_equal(value("profile.overhead_seconds"), 1250000);
}

TEST(a_full_spool_keeps_what_it_has_and_counts_the_rest)
{
    const char *ids[] = {"a", "b", "c", "d", "e"};
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++)
        assert_int_equal(spool_add(at("state/spool"), 2, ids[i], "{}", nullptr), i < 2);
    struct stat file;
    assert_true(stat(at("state/spool/b.json"), &file) == 0 && (file.st_mode & 077) == 0);
    assert_true(stat(at("state/spool/dropped"), &file) == 0 && file.st_size == 3);
}

TEST(any_name_comes_out_as_valid_json_of_a_storable_length)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(5);
    g_autoptr(Job) job = job_new("7", nullptr);
    struct run run = a_run(NATIVE, "");
    for (int round = 0; round < 300; round++) {
        for (size_t i = 0; i < sizeof run.tally.job.name - 1; i++)
            run.tally.job.name[i] = (char)g_rand_int_range(chance, 1, 256);
        g_autofree char *text = observation_json(job, &run, root);
        assert_true(g_utf8_validate(text, -1, nullptr));
        for (const char *c = text; *c; c++)
            assert_true((unsigned char)*c >= ' ');
        g_autoptr(JsonNode) parsed = json_from_string(text, nullptr);
        JsonObject *described = json_object_get_object_member(json_node_get_object(parsed), "job");
        assert_in_range(g_utf8_strlen(json_object_get_string_member(described, "name"), -1), 1,
                        1024);
    }
}

TEST(a_run_has_one_id_and_the_next_run_another)
{
    g_autoptr(Job) job = job_new("7", nullptr);
    job_set(job, "job", "started_us", "1");
    g_autofree char *first = observation_id(job), *again = observation_id(job);
    job_set(job, "job", "started_us", "2");
    g_autofree char *next = observation_id(job);
    assert_true(g_uuid_string_is_valid(first));
    assert_string_equal(first, again);
    assert_string_not_equal(first, next);
}

#define WITH_TREE(name) cmocka_unit_test_setup_teardown(name, set_up, clean_up)

int main()
{
    const struct CMUnitTest tests[] = {
        WITH_TREE(cgroup_v2_gives_the_tasks_figures_and_not_slurms_or_ours),
        WITH_TREE(cgroup_v1_gives_what_its_hierarchies_have),
        WITH_TREE(placement_is_qemus_own_memory_or_the_private_memory_if_that_is_more),
        WITH_TREE(scones_counter_is_followed_through_its_wrap),
        WITH_TREE(with_no_better_source_minor_faults_bound_the_epc_faults),
        WITH_TREE(a_guest_cannot_make_its_figures_unfit_to_store),
        WITH_TREE(exits_are_unknown_if_the_guest_ran_before_they_were_counted),
        WITH_TREE(exits_are_unknown_if_the_collector_ended_before_the_job),
        WITH_TREE(only_a_run_that_nothing_cut_short_is_completed),
        WITH_TREE(only_plausible_numbers_are_taken_from_the_profiler),
        WITH_TREE(a_full_spool_keeps_what_it_has_and_counts_the_rest),
        WITH_TREE(any_name_comes_out_as_valid_json_of_a_storable_length),
        WITH_TREE(a_run_has_one_id_and_the_next_run_another),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
