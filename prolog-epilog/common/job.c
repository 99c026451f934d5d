#include "job.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "guest/channel/io.h"
#include "guest/channel/scope.h"

#define APPLIED TEE_CONFDIR "/applied/node.ini"
constexpr int FORMAT = 1;
#define TRIAL_JOB "4227858432" /* 63 << 26, a federation's job 0; as in check/boot.py */

struct job *job_new(const char *id, GError **error)
{
    if (!id || !g_ascii_string_to_unsigned(id, 10, 1, UINT32_MAX, nullptr, nullptr)) {
        fail(error, "Slurm gave no job id");
        return nullptr;
    }
    struct job *job = g_new(struct job, 1);
    *job = (struct job){.id = g_strdup(id),
                        .folder = g_strconcat(TEE_RUNDIR "/job-", id, nullptr),
                        .record = g_key_file_new(),
                        .texts = g_string_chunk_new(256)};
    return job;
}

void job_free(struct job *job)
{
    g_free(job->id);
    g_free(job->folder);
    g_key_file_free(job->record);
    g_string_chunk_free(job->texts);
    g_free(job);
}

bool job_load(struct job *job, GError **error)
{
    return g_key_file_load_from_file(job->record, job_path(job, JOB_RECORD), 0, error);
}

bool job_save(const struct job *job, GError **error)
{
    g_autofree char *text = g_key_file_to_data(job->record, nullptr, nullptr);
    return job_write(job, JOB_RECORD, text, 0, error);
}

static void copy_group(GKeyFile *from, const char *group, GKeyFile *to, const char *name)
{
    g_auto(GStrv) keys = g_key_file_get_keys(from, group, nullptr, nullptr);
    for (char **key = keys; key && *key; key++) {
        g_autofree char *value = g_key_file_get_value(from, group, *key, nullptr);
        g_key_file_set_value(to, name, *key, value);
    }
}

bool job_configure(struct job *job, const char *partition, GError **error)
{
    g_autoptr(GKeyFile) applied = g_key_file_new();
    if (!g_key_file_load_from_file(applied, APPLIED, 0, error)) {
        g_prefix_error(error, "run `stee config apply` on %s, which can't read " APPLIED ": ",
                       g_get_host_name());
        return false;
    }
    if (g_key_file_get_integer(applied, "cluster", "format", nullptr) != FORMAT)
        return fail(error, APPLIED " is from another release; run `stee config apply` on %s",
                    g_get_host_name());
    if (!partition || !*partition || strchr(partition, ','))
        return fail(error, "Slurm did not say which partition job %s is in", job->id);

    g_auto(GStrv) groups = g_key_file_get_groups(applied, nullptr);
    for (char **group = groups; *group; group++)
        if (!strchr(*group, ' ') && strcmp(*group, "unlisted") != 0)
            copy_group(applied, *group, job->record, *group);
    g_autofree char *own = g_strconcat("partition ", partition, nullptr);
    g_key_file_remove_group(job->record, "partition", nullptr);
    copy_group(applied, g_key_file_has_group(applied, own) ? own : "unlisted", job->record,
               "partition");
    job_set(job, "job", "partition", partition);
    return true;
}

static const char *keep(const struct job *job, char *text)
{
    const char *kept = g_string_chunk_insert_const(job->texts, text ? text : "");
    g_free(text);
    return kept;
}

const char *job_path(const struct job *job, const char *name)
{
    return keep(job, g_build_filename(job->folder, name, nullptr));
}

const char *job_text(const struct job *job, const char *group, const char *key)
{
    return keep(job, g_key_file_get_string(job->record, group, key, nullptr));
}

uint64_t job_number(const struct job *job, const char *group, const char *key)
{
    return g_key_file_get_uint64(job->record, group, key, nullptr);
}

bool job_flag(const struct job *job, const char *group, const char *key)
{
    return g_key_file_get_boolean(job->record, group, key, nullptr);
}

void job_set(struct job *job, const char *group, const char *key, const char *value)
{
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    g_key_file_set_string(job->record, group, key, valid);
}

bool job_is_trial(const struct job *job)
{
    return strcmp(job->id, TRIAL_JOB) == 0;
}

bool job_is_protected(const struct job *job)
{
    return strcmp(job_text(job, "partition", "protection"), "none") != 0;
}

bool job_is_emulated(const struct job *job)
{
    return job_flag(job, "cluster", "emulation") && job_is_protected(job);
}

const char *job_protection(const struct job *job)
{
    return job_is_emulated(job) ? "emulated" : job_text(job, "partition", "protection");
}

bool job_write(const struct job *job, const char *name, const char *text, uid_t reader,
               GError **error)
{
    g_autofree char *draft = g_strconcat(job_path(job, name), ".XXXXXX", nullptr);
    AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
    if (fd >= 0 && write_all(fd, text, strlen(text)) && fchown(fd, reader, 0) == 0 &&
        rename(draft, job_path(job, name)) == 0)
        return true;
    fail_errno(error, "can't write %s", job_path(job, name));
    unlink(draft);
    return false;
}

void job_note_failure(const struct job *job, const char *cause)
{
    g_autofree char *text = g_strdup_printf("%s: %s", g_get_host_name(), cause);
    job_write(job, JOB_FAILURE, text, job_number(job, "job", "uid"), nullptr);
}
