/* The client's side of Trustee's Key Broker Service protocol. */
#include "stage.h"

#include <jose/jose.h>

#include "guest/channel/scope.h"

#define VERSION_SPOKEN "0.4.0"

static json_t *ask_for_nonce(void)
{
    json_auto_t *request = json_pack("{ss ss so}", "version", VERSION_SPOKEN, "tee", "snp",
                                     "extra-params", machine_shape());
    json_auto_t *challenge = https_request("/kbs/v0/auth", or_abort(request));
    if (!json_is_string(json_object_get(challenge, "nonce")))
        give_up("the broker sent no nonce");
    return json_incref(json_object_get(challenge, "nonce"));
}

static void prove(const struct manifest *manifest, json_t *nonce, json_t *key)
{
    json_auto_t *claim =
        json_pack("{sO sO ss}", "nonce", nonce, "tee-pubkey", key, "additional-evidence", "");
    struct report report = attest("SHA384", claim);
    json_auto_t *attestation = json_pack(
        "{s{ss ss} s{sO sO} s{s{so sn} ss}}", "init-data", "format", "toml", "body", manifest->text,
        "runtime-data", "nonce", nonce, "tee-pubkey", key, "tee-evidence", "primary_evidence",
        "attestation_report", report_as_json(&report), "cert_chain", "additional_evidence", "");
    json_decref(https_request("/kbs/v0/attest", or_abort(attestation)));
}

void fetch_keys(const struct manifest *manifest, struct bytes keys[MAX_PARTS])
{
    struct key_pair pair = new_key_pair("ECDH-ES+A256KW");
    https_connect(manifest);
    json_auto_t *nonce = ask_for_nonce();
    prove(manifest, nonce, pair.public);
    for (size_t i = 0; i < manifest->part_count; i++) {
        if (!manifest->parts[i].encrypted)
            continue;
        AUTO_FREE char *path =
            text_of("/kbs/v0/resource/default/sealed/%s", manifest->parts[i].digest);
        json_auto_t *answer = https_request(path, NULL);
        keys[i].data = jose_jwe_dec(NULL, answer, NULL, pair.private, &keys[i].size);
        if (!keys[i].data)
            give_up("the broker's answer can't be decrypted");
    }
    json_decref(pair.private);
    json_decref(pair.public);
}
