#include "observation.h"

#include <json-glib/json-glib.h>
#include <stdio.h>
#include <string.h>

#include "figures.h"
#include "prolog-epilog/sealed/sealed.h"
#include "prolog-epilog/sev/shape.h"

constexpr int FORMAT = 1;
constexpr int MAX_TEXT = 1024;
constexpr uint64_t MIB = 1024 * 1024;

char *observation_id(const struct job *job)
{
    g_autofree char *run =
        g_strjoin("\n", job_text(job, "job", "cluster"), job_text(job, "job", "node"), job->id,
                  job_text(job, "job", "started_us"), nullptr);
    g_autofree char *hex = g_compute_checksum_for_string(G_CHECKSUM_SHA256, run, -1);
    return g_strdup_printf("%.8s-%.4s-8%.3s-8%.3s-%.12s", hex, hex + 8, hex + 12, hex + 15,
                           hex + 18);
}

static JsonObject *member(JsonObject *parent, const char *name)
{
    if (!json_object_has_member(parent, name))
        json_object_set_object_member(parent, name, json_object_new());
    return json_object_get_object_member(parent, name);
}

static void set_text(JsonObject *object, const char *name, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, (gssize)strnlen(text, MAX_TEXT));
    json_object_set_string_member(object, name, valid);
}

static void set_count(JsonObject *object, const char *name, uint64_t count)
{
    json_object_set_int_member(object, name, (int64_t)MIN(count, INT64_MAX));
}

/* For what can't be 0, and so is unknown if it is. */
static void set_known(JsonObject *object, const char *name, uint64_t count)
{
    if (count > 0)
        set_count(object, name, count);
}

static void set_seconds(JsonObject *object, const char *name, uint64_t microseconds)
{
    json_object_set_double_member(object, name, (double)microseconds / 1e6);
}

static uint64_t own_memory_mib(const struct job *job, enum kind kind)
{
    struct memory_split split = {.job_mib = job_number(job, "job", "memory_mib")};
    if (kind == GUEST && !job_memory(job, &split, nullptr))
        return 0;
    return split.job_mib;
}

static void describe_job(JsonObject *out, const struct job *job, const struct run *run)
{
    static const char *const counts[] = {"id", "restart", "uid"};
    static const char *const texts[] = {"cluster", "partition", "node"};
    for (size_t i = 0; i < G_N_ELEMENTS(counts); i++)
        set_count(out, counts[i], job_number(job, "job", counts[i]));
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        set_text(out, texts[i], job_text(job, "job", texts[i]));
    const struct step_facts *step = &run->tally.job;
    if (step->in_array) {
        set_count(out, "array_id", step->array_id);
        set_count(out, "array_task", step->array_task);
    }
    const char *workload = job_text(job, "options", "tee-workload");
    set_text(out, "name", step->name);
    set_text(out, "workload", *workload ? workload : step->name);
    set_known(out, "nodes", job_number(job, "job", "nodes"));
    set_known(out, "cpus", g_key_file_get_uint64(run->figures, NOTES, "cpus", nullptr));
    set_known(out, "memory_bytes", own_memory_mib(job, run->kind) * MIB);
    set_seconds(out, "started_at", job_number(job, "job", "started_us"));
    set_seconds(out, "ended_at", g_get_real_time());
}

/* From the first CPU only: the kernel takes a while to describe hundreds. */
static void set_cpu_model(JsonObject *out, const char *root)
{
    g_autofree char *path = g_build_filename(root, "proc/cpuinfo", nullptr);
    FILE *cpus = fopen(path, "re");
    if (!cpus)
        return;
    for (char line[256]; fgets(line, sizeof line, cpus);) {
        if (g_str_has_prefix(line, "model name") && strchr(line, ':')) {
            set_text(out, "cpu_model", g_strstrip(strchr(line, ':') + 1));
            break;
        }
    }
    fclose(cpus);
}

static void describe_platform(JsonObject *out, const struct job *job, const struct run *run,
                              const char *root)
{
    set_text(out, "protection", job_text(job, "partition", "protection"));
    json_object_set_boolean_member(out, "emulated", job_is_emulated(job));
    json_object_set_boolean_member(out, "sealed", run->kind == GUEST && is_sealed(job));
    set_cpu_model(out, root);
    set_known(out, "numa_nodes", g_key_file_get_uint64(run->figures, NOTES, "numa_nodes", nullptr));
    if (run->kind == ENCLAVE) {
        uint64_t present = g_key_file_get_uint64(run->facts, "container", "epc_bytes", nullptr);
        set_known(out, "epc_bytes", present ? present : job_number(job, "partition", "epc") * MIB);
    }
}

static void add_figure(JsonObject *top, GKeyFile *figures, const char *group)
{
    g_auto(GStrv) path = g_strsplit(group, ".", 2);
    g_auto(GStrv) keys = g_key_file_get_keys(figures, group, nullptr, nullptr);
    g_autofree char *source = g_key_file_get_string(figures, group, FIGURE_SOURCE, nullptr);
    JsonObject *figure = member(member(top, path[0]), path[1]);
    set_text(figure, FIGURE_SOURCE, source);
    for (char **key = keys; *key; key++) {
        if (strcmp(*key, FIGURE_SOURCE) == 0)
            continue;
        JsonObject *holder = strcmp(*key, FIGURE_VALUE) ? member(figure, FIGURE_VALUE) : figure;
        (g_str_has_suffix(group, "_seconds") ? set_seconds : set_count)(
            holder, *key, g_key_file_get_uint64(figures, group, *key, nullptr));
    }
}

char *observation_json(const struct job *job, const struct run *run, const char *root)
{
    g_autoptr(JsonObject) top = json_object_new();
    g_autofree char *id = observation_id(job);
    set_count(top, "format", FORMAT);
    set_text(top, "id", id);
    describe_job(member(top, "job"), job, run);
    describe_platform(member(top, "platform"), job, run, root);
    set_text(top, "outcome", conclude_outcome(run));
    g_autofree char *policy = g_key_file_get_string(run->figures, NOTES, "numa_policy", nullptr);
    if (run->kind == GUEST && policy)
        set_text(member(top, "guest"), "numa_policy", policy);
    else if (run->kind == GUEST)
        member(top, "guest");
    else if (run->kind == ENCLAVE)
        member(top, "enclave");
    else if (*job_text(job, "options", "tee-profile"))
        member(top, "profile");
    g_auto(GStrv) groups = g_key_file_get_groups(run->figures, nullptr);
    for (char **group = groups; *group; group++)
        if (strcmp(*group, NOTES) != 0)
            add_figure(top, run->figures, *group);

    g_autoptr(JsonNode) node = json_node_init_object(json_node_alloc(), top);
    g_autofree char *json = json_to_string(node, FALSE);
    /* JSON-GLib 1.6 escapes every control character but this one. */
    GString *text = g_string_new(json);
    g_string_replace(text, "\x1f", "\\u001f", 0);
    return g_string_free(text, FALSE);
}
