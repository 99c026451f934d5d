/* Attestation reports, and the keys that they vouch for. */
#include "stage.h"

#include <jose/jose.h>
#include <openssl/evp.h>
#include <string.h>

#include "guest/channel/scope.h"

constexpr int REPORT_FAMILY = 0x188;
constexpr int TURIN_FAMILY = 0x1a;
constexpr int SIGNATURE_HALF = 72;

/* As in sealing/slurm_tee_seal/snp/report.py. */
static const struct field {
    const char *name;
    size_t offset, size;
    enum { NUMBER, BYTES, TCB, RELEASE, SIGNATURE } form;
} fields[] = {
    {"version", 0x00, 4, NUMBER},
    {"guest_svn", 0x04, 4, NUMBER},
    {"policy", 0x08, 8, NUMBER},
    {"family_id", 0x10, 16, BYTES},
    {"image_id", 0x20, 16, BYTES},
    {"vmpl", 0x30, 4, NUMBER},
    {"sig_algo", 0x34, 4, NUMBER},
    {"current_tcb", 0x38, 8, TCB},
    {"plat_info", 0x40, 8, NUMBER},
    {"key_info", 0x48, 4, NUMBER},
    {"report_data", 0x50, REPORT_DATA_SIZE, BYTES},
    {"measurement", 0x90, 48, BYTES},
    {"host_data", REPORT_HOST_DATA, DIGEST_SIZE, BYTES},
    {"id_key_digest", 0xe0, 48, BYTES},
    {"author_key_digest", 0x110, 48, BYTES},
    {"report_id", 0x140, 32, BYTES},
    {"report_id_ma", 0x160, 32, BYTES},
    {"reported_tcb", 0x180, 8, TCB},
    {"cpuid_fam_id", REPORT_FAMILY, 1, NUMBER},
    {"cpuid_mod_id", 0x189, 1, NUMBER},
    {"cpuid_step", 0x18a, 1, NUMBER},
    {"chip_id", 0x1a0, 64, BYTES},
    {"committed_tcb", 0x1e0, 8, TCB},
    {"current", 0x1e8, 3, RELEASE},
    {"committed", 0x1ec, 3, RELEASE},
    {"launch_tcb", 0x1f0, 8, TCB},
    {"launch_mit_vector", 0x1f8, 8, NUMBER},
    {"current_mit_vector", 0x200, 8, NUMBER},
    {"signature", 0x2a0, 2 * SIGNATURE_HALF, SIGNATURE},
};

static json_t *list_of(const unsigned char *data, size_t size)
{
    json_t *list = json_array();
    for (size_t i = 0; i < size; i++)
        json_array_append_new(list, json_integer(data[i]));
    return list;
}

static json_t *value_of(const struct report *report, const struct field *field)
{
    const unsigned char *at = report->bytes + field->offset;
    json_int_t number = 0;
    switch (field->form) {
    case NUMBER:
        memcpy(&number, at, field->size);
        return json_integer(number);
    case TCB:
        if (report->bytes[REPORT_FAMILY] >= TURIN_FAMILY)
            return json_pack("{si si si si si}", "fmc", at[0], "bootloader", at[1], "tee", at[2],
                             "snp", at[3], "microcode", at[7]);
        return json_pack("{sn si si si si}", "fmc", "bootloader", at[0], "tee", at[1], "snp", at[6],
                         "microcode", at[7]);
    case RELEASE:
        return json_pack("{si si si}", "build", at[0], "minor", at[1], "major", at[2]);
    case SIGNATURE:
        return json_pack("{so so}", "r", list_of(at, SIGNATURE_HALF), "s",
                         list_of(at + SIGNATURE_HALF, SIGNATURE_HALF));
    default:
        return list_of(at, field->size);
    }
}

json_t *report_as_json(const struct report *report)
{
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(object, fields[i].name, value_of(report, &fields[i]));
    return object;
}

struct report attest(const char *algorithm, const json_t *claim)
{
    unsigned char report_data[REPORT_DATA_SIZE] = {};
    AUTO_FREE char *text = json_dumps(claim, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text ||
        !EVP_Q_digest(nullptr, algorithm, nullptr, text, strlen(text), report_data, nullptr))
        give_up("can't take a digest");
    struct report report = {};
    if (machine_report(report_data, report.bytes))
        return report;

    struct bytes answer = port_ask(MESSAGE_REPORT, report_data, sizeof report_data);
    if (answer.size != sizeof report.bytes)
        give_up("the test authority sent no report");
    memcpy(report.bytes, answer.data, sizeof report.bytes);
    free(answer.data);
    report.emulated = true;
    return report;
}

struct key_pair new_key_pair(const char *algorithm)
{
    json_t *private = json_pack("{ss ss}", "kty", "EC", "crv", "P-256");
    if (!jose_jwk_gen(nullptr, private))
        give_up("can't make a key");
    json_t *public =
        json_pack("{ss ss ss sO sO}", "kty", "EC", "crv", "P-256", "alg", algorithm, "x",
                  json_object_get(private, "x"), "y", json_object_get(private, "y"));
    json_object_set_new(private, "alg", json_string(algorithm));
    return (struct key_pair){private, or_abort(public)};
}
