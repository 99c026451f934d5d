/* From scratch to the host: tar | age | digest | port. Then the receipt, for `stee-seal open`. */
#include "stage.h"

#include <fcntl.h>
#include <jose/jose.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

#include "guest/channel/scope.h"

constexpr int FORMAT = 1;
constexpr off_t LOG_TAIL = 1024 * 1024;

/* An archive on its way to the host. */
struct parcel {
    pid_t tar, age;
    int source;
    EVP_MD_CTX *hash;
    json_int_t size;
};

struct signer new_signer()
{
    struct signer signer = {.keys = new_key_pair("ES256")};
    json_auto_t *claim = json_pack("{sO}", "receipt-key", signer.keys.public);
    signer.report = attest("SHA512", claim);
    return signer;
}

/* Of the status, the logs in `folder`, and one more of its entries, unless that is nullptr. */
static struct parcel start_parcel(const char *recipient, const char *folder, const char *more)
{
    int plain[2], encrypted[2];
    make_pipe(plain);
    make_pipe(encrypted);
    const char *archive[] = {
        "/usr/bin/tar", "-cf-", "-b256", "--numeric-owner", "--hard-dereference",
        "status",       "-C",   folder,  "stdout",          "stderr",
        more,           nullptr};
    const char *encrypt[] = {"/usr/bin/age", "--recipient", recipient, nullptr};
    struct parcel parcel = {.source = encrypted[0], .hash = or_abort(EVP_MD_CTX_new())};
    parcel.tar = start_tool(archive, -1, plain[1], -1);
    parcel.age = start_tool(encrypt, plain[0], encrypted[1], -1);
    if (!EVP_DigestInit(parcel.hash, EVP_sha256()))
        give_up("can't take a digest");
    return parcel;
}

/* False at the end. */
static bool send_more(struct parcel *parcel, enum message type)
{
    static char chunk[MAX_MESSAGE];
    ssize_t size = read(parcel->source, chunk, sizeof chunk);
    must(size >= 0, "read the encrypted results");
    if (size == 0)
        return false;
    if (!EVP_DigestUpdate(parcel->hash, chunk, size))
        give_up("can't take a digest");
    port_send(type, chunk, size);
    parcel->size += size;
    return true;
}

/* Adds its size and digest to `claims`. */
static void finish_parcel(struct parcel *parcel, json_t *claims)
{
    unsigned char digest[DIGEST_SIZE];
    char hex[HEX_DIGEST_SIZE];
    close(parcel->source);
    bool good = EVP_DigestFinal(parcel->hash, digest, nullptr) && tool_succeeded(parcel->age) &&
                tool_succeeded(parcel->tar);
    EVP_MD_CTX_free(parcel->hash);
    disk_check_scratch();
    if (!good)
        give_up("can't archive and encrypt the results");
    put_hex(hex, digest, sizeof digest);
    json_object_set_new(claims, "sha256", json_string(hex));
    json_object_set_new(claims, "size", json_integer(parcel->size));
}

static void send_receipt(enum message type, const struct signer *signer, const json_t *claims)
{
    const char *protection = signer->report.emulated ? "NOT PROTECTED" : "sev-snp";
    json_auto_t *signature = json_pack("{so}", "payload", jose_b64_enc_dump(claims));
    if (!jose_jws_sig(nullptr, signature, nullptr, signer->keys.private))
        give_up("can't sign the receipt");
    json_auto_t *receipt =
        json_pack("{si ss so so sO sO}", "format", FORMAT, "protection", protection, "report",
                  jose_b64_enc(signer->report.bytes, REPORT_SIZE), "shape", machine_shape(), "key",
                  signer->keys.public, "signed", signature);
    AUTO_FREE char *text = or_abort(json_dumps(receipt, JSON_INDENT(1)));
    AUTO_FREE char *message =
        format_text("%s\n%s\n", json_string_value(json_object_get(claims, "outcome")), text);
    port_send(type, message, strlen(message));
}

/* Only the end, since a script's whole output may be in its log. */
static void copy_tail(const char *log, const char *copy)
{
    AUTO_CLOSE int from = open(log, O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int to = open(copy, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    off_t end = lseek(from, 0, SEEK_END), at = end > LOG_TAIL ? end - LOG_TAIL : 0;
    must(end >= 0 && to >= 0, "open a log");
    while (at < end)
        must(sendfile(to, from, &at, end - at) > 0, "copy a log");
}

static void send_logs(const char *recipient, const struct signer *signer, json_t *of_results)
{
    make_folder("logs", 0700);
    copy_tail("scratch/out/stdout", "logs/stdout");
    copy_tail("scratch/out/stderr", "logs/stderr");
    struct parcel logs = start_parcel(recipient, "logs", nullptr);
    while (send_more(&logs, MESSAGE_LOGS)) {
    }
    json_auto_t *claims = or_abort(json_copy(of_results));
    json_object_set_new(claims, "outcome", json_string("stopped"));
    json_object_set_new(claims, "logs_only", json_true());
    finish_parcel(&logs, claims);
    send_receipt(MESSAGE_LOGS_RECEIPT, signer, claims);
}

static json_t *describe_run(const struct manifest *manifest, const json_t *peers, int status)
{
    /* The host learns only which of these it was. The number stays with the results. */
    const char *shortage = watch_shortage();
    const char *outcome = port_stop_asked()    ? "stopped"
                          : status || shortage ? "failed"
                                               : "completed";
    char run[HEX_DIGEST_SIZE] = "";
    if (peers) {
        AUTO_FREE char *keys = or_abort(json_dumps(peers, JSON_COMPACT));
        unsigned char sum[DIGEST_SIZE];
        put_hex(run, or_abort(SHA256((unsigned char *)keys, strlen(keys), sum)), sizeof sum);
    }
    struct sysinfo memory;
    must(sysinfo(&memory) == 0, "measure memory");
    return or_abort(json_pack("{ss sO si ss ss ss? sI sI}", "manifest", manifest->digest, "task",
                              manifest->task, "node", manifest->rank, "peers", run, "outcome",
                              outcome, "shortage", shortage, "memory", (json_int_t)memory.totalram,
                              "scratch", scratch_size()));
}

void send_results(const struct manifest *manifest, const struct signer *signer, const json_t *peers,
                  int status)
{
    json_auto_t *claims = describe_run(manifest, peers, status);
    AUTO_FREE char *code =
        format_text("%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    put_file("status", code);

    /* The guest may be killed soon after a stop, which can also come while results are sent. */
    bool logs_sent = port_stop_asked();
    if (logs_sent)
        send_logs(manifest->recipient, signer, claims);
    struct parcel results = start_parcel(manifest->recipient, "scratch/out", "work");
    while (send_more(&results, MESSAGE_RESULTS)) {
        port_wait(-1, 0);
        if (port_stop_asked() && !logs_sent) {
            send_logs(manifest->recipient, signer, claims);
            logs_sent = true;
        }
    }
    finish_parcel(&results, claims);
    send_receipt(MESSAGE_RECEIPT, signer, claims);
}
