/* From scratch to the host: tar | age | digest | port. Then the receipt, for `stee-seal open`. */
#include "stage.h"

#include <jose/jose.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"

#define FORMAT 1

struct signer new_signer(void)
{
    struct signer signer = {.keys = new_key_pair("ES256")};
    json_auto_t *claim = json_pack("{sO}", "receipt-key", signer.keys.public);
    signer.report = attest("SHA512", claim);
    return signer;
}

/* Returns the size. */
static json_int_t stream(const char *recipient, char *hex_digest)
{
    int plain[2], encrypted[2];
    make_pipe(plain);
    make_pipe(encrypted);
    const char *archive[] = {"/usr/bin/tar",
                             "-cf",
                             "-",
                             "-b",
                             "256",
                             "--numeric-owner",
                             "--hard-dereference",
                             "status",
                             "-C",
                             "scratch/out",
                             "stdout",
                             "stderr",
                             "work",
                             NULL};
    const char *encrypt[] = {"/usr/bin/age", "--recipient", recipient, NULL};
    pid_t tar = start_tool(archive, -1, plain[1], -1);
    pid_t age = start_tool(encrypt, plain[0], encrypted[1], -1);

    static char chunk[MAX_MESSAGE];
    AUTO_CLOSE int source = encrypted[0];
    EVP_MD_CTX *hash = or_abort(EVP_MD_CTX_new());
    bool good = EVP_DigestInit(hash, EVP_sha256());
    json_int_t total = 0;
    for (ssize_t size; (size = read(source, chunk, sizeof chunk)) > 0; total += size) {
        good &= EVP_DigestUpdate(hash, chunk, size);
        port_send(MESSAGE_RESULTS, chunk, size);
    }
    unsigned char digest[DIGEST_SIZE];
    good &= EVP_DigestFinal(hash, digest, NULL) && tool_succeeded(age) && tool_succeeded(tar);
    EVP_MD_CTX_free(hash);
    disk_check_scratch();
    if (!good)
        give_up("can't archive and encrypt the results");
    put_hex(hex_digest, digest, sizeof digest);
    return total;
}

void send_results(const struct manifest *manifest, const struct signer *signer, const json_t *peers,
                  int status)
{
    /* The host learns only which of these it was. The number stays with the results. */
    const char *outcome = port_stop_asked() ? "stopped" : status == 0 ? "completed" : "failed";
    AUTO_FREE char *code =
        text_of("%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    put_file("status", code);
    char digest[HEX_DIGEST_SIZE];
    json_int_t size = stream(manifest->recipient, digest);

    const char *protection = signer->report.emulated ? "NOT PROTECTED" : "sev-snp";
    char run[HEX_DIGEST_SIZE] = "";
    if (peers) {
        AUTO_FREE char *keys = or_abort(json_dumps(peers, JSON_COMPACT));
        unsigned char sum[DIGEST_SIZE];
        put_hex(run, or_abort(SHA256((unsigned char *)keys, strlen(keys), sum)), sizeof sum);
    }
    json_auto_t *claims = json_pack("{ss sO si ss ss ss sI}", "manifest", manifest->digest, "task",
                                    manifest->task, "node", manifest->rank, "peers", run, "outcome",
                                    outcome, "sha256", digest, "size", size);
    json_auto_t *signature = json_pack("{so}", "payload", jose_b64_enc_dump(claims));
    if (!jose_jws_sig(NULL, signature, NULL, signer->keys.private))
        give_up("can't sign the receipt");
    json_auto_t *receipt =
        json_pack("{si ss so so sO sO}", "format", FORMAT, "protection", protection, "report",
                  jose_b64_enc(signer->report.bytes, REPORT_SIZE), "shape", machine_shape(), "key",
                  signer->keys.public, "signed", signature);
    AUTO_FREE char *text = or_abort(json_dumps(receipt, JSON_INDENT(1)));
    AUTO_FREE char *message = text_of("%s\n%s\n", outcome, text);
    port_send(MESSAGE_RECEIPT, message, strlen(message));
}
