/* Reads what sealing/slurm_tee_seal/manifest.py writes: JSON, as one string in a TOML file. */
#include "stage.h"

#include <openssl/sha.h>
#include <string.h>

#include "guest/channel/scope.h"

constexpr int FORMAT = 1;
#define QUOTES "'''"
#define MALFORMED "the manifest is malformed, or from a later release than the system image"

/* Whoever launches a guest can pick its manifest, so even a matching one is read with care. */
static void read_part(json_t *fields, struct part *part)
{
    const char *kind;
    if (json_unpack(fields, "{s:s, s:s, s:I !}", "kind", &kind, "digest", &part->digest, "size",
                    &part->size) ||
        strlen(part->digest) != HEX_DIGEST_SIZE - 1 ||
        part->digest[strspn(part->digest, "0123456789abcdef")] || part->size <= 0)
        give_up(MALFORMED);
    part->encrypted = strcmp(kind, "age") == 0;
    if (!part->encrypted && strcmp(kind, "verity") != 0)
        give_up(MALFORMED);
}

static void check_task(json_t *array, const json_t *task)
{
    json_int_t first, last, index = json_integer_value(task);
    if (json_is_null(array) ? !json_is_null(task)
                            : json_unpack(array, "[II!]", &first, &last) ||
                                  !json_is_integer(task) || index < first || index > last)
        give_up("the manifest does not allow this array index");
}

static void read_fields(struct manifest *manifest)
{
    const char *start = strstr(manifest->text, QUOTES);
    json_t *fields =
        start ? json_loads(start + strlen(QUOTES), JSON_DISABLE_EOF_CHECK, nullptr) : nullptr;
    json_t *parts, *array;
    int format;
    if (json_unpack(fields, "{s:i, s:o, s:s, s:s, s:s, s:o, s:b, s:i}", "format", &format, "parts",
                    &parts, "recipient", &manifest->recipient, "broker", &manifest->broker,
                    "broker_key", &manifest->broker_key, "array", &array, "disk_scratch",
                    &manifest->disk_scratch, "nodes", &manifest->nodes) ||
        format != FORMAT || manifest->nodes > MAX_NODES ||
        json_array_size(parts) < PART_FIRST_DATA || json_array_size(parts) > MAX_PARTS)
        give_up(MALFORMED);
    manifest->part_count = json_array_size(parts);
    for (size_t i = 0; i < manifest->part_count; i++)
        read_part(json_array_get(parts, i), &manifest->parts[i]);
    if (!manifest->parts[PART_JOB].encrypted || manifest->parts[PART_IMAGE].encrypted)
        give_up(MALFORMED);
    check_task(array, manifest->task);
    if (manifest->rank < 0 || manifest->rank >= manifest->nodes)
        give_up("the manifest has no node %d", manifest->rank);
}

void manifest_receive(struct manifest *manifest, const unsigned char *host_data)
{
    AUTO_FREE char *answer = port_ask(MESSAGE_START, nullptr, 0).data;
    if (json_unpack(json_loads(answer, 0, nullptr), "{s:s, s:o, s?i, s?o, s?o}", "manifest",
                    &manifest->text, "task", &manifest->task, "rank", &manifest->rank, "label",
                    &manifest->label, "endpoints", &manifest->endpoints))
        give_up("the host sent no manifest");
    unsigned char digest[DIGEST_SIZE];
    if (!SHA256((const unsigned char *)manifest->text, strlen(manifest->text), digest) ||
        memcmp(digest, host_data, sizeof digest) != 0)
        give_up("the manifest is not the one that the guest was launched with");
    put_hex(manifest->digest, digest, sizeof digest);
    read_fields(manifest);
}
