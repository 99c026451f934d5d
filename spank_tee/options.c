/* The options of sbatch, srun and salloc. */
#include "plugin.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "guest/channel/scope.h"
#include "ports.h"

constexpr int MAX_NAME_LENGTH = 64;

static bool is_kind(const char *value)
{
    static const char *const kinds[] = {"sev", "sev-es", "sev-snp", "sgx", "none", "auto"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(value, kinds[i]) == 0)
            return true;
    return false;
}

static bool is_line(const char *value)
{
    for (const char *at = value; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            return false;
    return *value;
}

static bool is_name(const char *value)
{
    return is_line(value) && strlen(value) <= MAX_NAME_LENGTH;
}

static bool is_image(const char *value)
{
    return is_line(value) && *value != '-';
}

static bool is_path(const char *value)
{
    return *value && !strchr(value, '\n');
}

static bool is_port_list(const char *value)
{
    uint16_t ports[MAX_PORTS];
    return parse_ports(value, ports) > 0;
}

static bool is_numa_policy(const char *value)
{
    return !strcmp(value, "interleave") || !strcmp(value, "mirror") || !strcmp(value, "local");
}

static bool is_one(const char *value)
{
    return strcmp(value, "1") == 0;
}

const struct tee_option tee_options[] = {
    {"tee", "KIND",
     "Run in a trusted execution environment: sev, sev-es, sev-snp, sgx, none or auto.",
     "SLURM_TEE", "SPANK_STEE_TEE", "sev, sev-es, sev-snp, sgx, none or auto", is_kind, true},
    {"sensitivity", "LEVEL",
     "The least protection that the job accepts: none, low, medium, high, restricted, or a "
     "level of the site's.",
     "SLURM_TEE_SENSITIVITY", "SPANK_STEE_SENSITIVITY",
     "none, low, medium, high, restricted, or a level of the site's", is_name, true},
    {"tee-image", "IMAGE", "The job's container: a SIF file, a root folder or a reference.",
     "SLURM_TEE_IMAGE", "SPANK_STEE_TEE_IMAGE",
     "a path or a reference, on one line, that does not begin with -", is_image, false},
    {"tee-sealed", "BUNDLE", "Run this bundle, made by stee-seal pack, in place of the script.",
     "SLURM_TEE_SEALED", "SPANK_STEE_TEE_SEALED", "a folder's path", is_path, false},
    {"tee-numa", "POLICY",
     "Where a guest's memory goes: interleave (the default), mirror or local.", "SLURM_TEE_NUMA",
     "SPANK_STEE_TEE_NUMA", "interleave, mirror or local", is_numa_policy, true},
    {"tee-ports", "PORT[,PORT...]", "Ports of the job's first node that lead into its guest.",
     "SLURM_TEE_PORTS", "SPANK_STEE_TEE_PORTS", PORTS_EXPECTED, is_port_list, false},
    {"tee-workload", "NAME", "Groups runs for prediction. The default is the job's name.",
     "SLURM_TEE_WORKLOAD", "SPANK_STEE_TEE_WORKLOAD", "a name of at most 64 bytes, on one line",
     is_name, false},
    {"tee-profile", nullptr, "Measure a native run in depth, for prediction.", "SLURM_TEE_PROFILE",
     "SPANK_STEE_TEE_PROFILE", "1", is_one, false},
};
const size_t tee_option_count = COUNT_OF(tee_options);

static char *values[COUNT_OF(tee_options)];

static bool set_value(size_t index, const char *given, const char *dashes, const char *source)
{
    const struct tee_option *option = &tee_options[index];
    char *value = strndup(given, MAX_OPTION_LENGTH);
    for (char *at = value; at && option->fold_case && *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (!value || strlen(value) == MAX_OPTION_LENGTH || !option->is_valid(value)) {
        slurm_error("tee: %s%s is \"%.100s\"; it must be %s", dashes, source, given,
                    option->expected);
        free(value);
        return false;
    }
    free(values[index]);
    values[index] = value;
    return true;
}

static int take_flag(int index, const char *argument, int remote)
{
    const struct tee_option *option = &tee_options[index];
    return set_value(index, option->argument ? argument : "1", "--", option->name) ? 0 : -1;
}

int options_register(spank_t spank)
{
    for (size_t i = 0; i < tee_option_count; i++) {
        struct spank_option option = {.name = (char *)tee_options[i].name,
                                      .arginfo = (char *)tee_options[i].argument,
                                      .usage = (char *)tee_options[i].help,
                                      .has_arg = tee_options[i].argument != nullptr,
                                      .val = (int)i,
                                      .cb = take_flag};
        if (spank_option_register(spank, &option) != ESPANK_SUCCESS)
            return -1;
    }
    return 0;
}

bool option_default(size_t index, const char *variable_value)
{
    return values[index] || !variable_value || !*variable_value ||
           set_value(index, variable_value, "", tee_options[index].variable);
}

const char *option_value(size_t index)
{
    return values[index];
}
