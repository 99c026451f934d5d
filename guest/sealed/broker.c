/* The client's side of Trustee's Key Broker Service protocol. */
#include "stage.h"

#include <jose/jose.h>
#include <string.h>

#include "guest/channel/scope.h"

#define VERSION_SPOKEN "0.4.0"

static json_t *ask_for_nonce()
{
    json_auto_t *request = json_pack("{ss ss so}", "version", VERSION_SPOKEN, "tee", "snp",
                                     "extra-params", machine_shape());
    json_auto_t *challenge = https_request("/kbs/v0/auth", or_abort(request));
    if (!json_is_string(json_object_get(challenge, "nonce")))
        give_up("the broker sent no nonce");
    return json_incref(json_object_get(challenge, "nonce"));
}

static void prove(const struct manifest *manifest, json_t *nonce, json_t *key, json_t *tunnel_key)
{
    /* The report covers this text too. */
    json_auto_t *place = json_pack("{sO? si sO? sO}", "key", tunnel_key, "rank", manifest->rank,
                                   "label", manifest->label, "task", manifest->task);
    AUTO_FREE char *more =
        or_abort(tunnel_key ? json_dumps(place, JSON_COMPACT | JSON_ENSURE_ASCII) : strdup(""));
    json_auto_t *claim =
        json_pack("{sO sO ss}", "nonce", nonce, "tee-pubkey", key, "additional-evidence", more);
    struct report report = attest("SHA384", claim);
    json_auto_t *attestation = json_pack(
        "{s{ss ss} s{sO sO} s{s{so sn} ss}}", "init-data", "format", "toml", "body", manifest->text,
        "runtime-data", "nonce", nonce, "tee-pubkey", key, "tee-evidence", "primary_evidence",
        "attestation_report", report_as_json(&report), "cert_chain", "additional_evidence", more);
    json_decref(https_request("/kbs/v0/attest", or_abort(attestation)));
}

static struct bytes fetch(const char *name, const json_t *private_key)
{
    AUTO_FREE char *path = format_text("/kbs/v0/resource/default/sealed/%s", name);
    json_auto_t *answer = https_request(path, nullptr);
    struct bytes secret = {};
    secret.data = jose_jwe_dec(nullptr, answer, nullptr, private_key, &secret.size);
    if (!secret.data)
        give_up("the broker's answer can't be decrypted");
    return secret;
}

/* The list is empty until all have attested. The broker ends the wait by ending the session. */
static json_t *await_peers(const json_t *private_key)
{
    while (!port_stop_asked()) {
        struct bytes text = fetch("peers", private_key);
        json_t *peers = json_loadb(text.data, text.size, 0, nullptr);
        free(text.data);
        if (json_array_size(peers) > 0)
            return peers;
        json_decref(peers);
    }
    give_up("the job was stopped before all its nodes had attested");
}

json_t *fetch_keys(const struct manifest *manifest, struct bytes keys[MAX_PARTS],
                   json_t *tunnel_key)
{
    struct key_pair pair = new_key_pair("ECDH-ES+A256KW");
    https_connect(manifest);
    json_auto_t *nonce = ask_for_nonce();
    prove(manifest, nonce, pair.public, tunnel_key);
    json_t *peers = tunnel_key ? await_peers(pair.private) : nullptr;
    for (size_t i = 0; i < manifest->part_count; i++)
        if (manifest->parts[i].encrypted)
            keys[i] = fetch(manifest->parts[i].digest, pair.private);
    json_decref(pair.private);
    json_decref(pair.public);
    return peers;
}
