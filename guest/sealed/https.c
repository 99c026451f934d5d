/* TLS to the broker, over bytes that the host carries, and as much HTTP as its protocol uses. */
#include "stage.h"

#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <string.h>

#include "guest/channel/scope.h"

constexpr size_t MAX_ANSWER = 256 * 1024;

static struct {
    const struct manifest *manifest;
    SSL *tls;
    char *cookie; /* a whole header line */
} broker;

/* The pin stands in for names, dates and authorities. TLS goes on to prove the key's possession. */
static int is_pinned(X509_STORE_CTX *store, void *pin)
{
    unsigned char *key = nullptr, digest[DIGEST_SIZE];
    char hex[HEX_DIGEST_SIZE] = "";
    int size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(X509_STORE_CTX_get0_cert(store)), &key);
    if (size > 0 && SHA256(key, size, digest))
        put_hex(hex, digest, sizeof digest);
    OPENSSL_free(key);
    if (!*hex || strcmp(hex, pin) != 0)
        give_up("the broker's key is not the one in the manifest");
    return 1;
}

/* Passes on what TLS has written, and fetches what it waits for. True if the call must be redone.
 */
static bool unfinished(int result)
{
    int state = SSL_get_error(broker.tls, result);
    char chunk[16 * 1024];
    for (int size; (size = BIO_read(SSL_get_wbio(broker.tls), chunk, sizeof chunk)) > 0;)
        port_send(MESSAGE_SEND, chunk, size);
    if (state == SSL_ERROR_NONE)
        return false;
    if (state != SSL_ERROR_WANT_READ)
        give_up("the TLS connection to the broker failed");
    struct bytes more = port_ask(MESSAGE_RECEIVE, nullptr, 0);
    if (BIO_write(SSL_get_rbio(broker.tls), more.data, (int)more.size) <= 0)
        give_up("the broker hung up");
    free(more.data);
    return true;
}

void https_connect(const struct manifest *manifest)
{
    SSL_CTX *context = or_abort(SSL_CTX_new(TLS_client_method()));
    if (!SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION))
        give_up("OpenSSL lacks TLS 1.3");
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    SSL_CTX_set_cert_verify_callback(context, is_pinned, (void *)manifest->broker_key);
    broker.manifest = manifest;
    broker.tls = or_abort(SSL_new(context));
    SSL_set_bio(broker.tls, or_abort(BIO_new(BIO_s_mem())), or_abort(BIO_new(BIO_s_mem())));
    while (unfinished(SSL_connect(broker.tls))) {
    }
}

/* The value of a header, up to the end of `head`; nullptr if there is none. */
static const char *header(const char *head, const char *name)
{
    AUTO_FREE char *start = format_text("\r\n%s:", name);
    const char *found = strcasestr(head, start);
    return found ? found + strlen(start) + strspn(found + strlen(start), " ") : nullptr;
}

static void read_more(char *answer, size_t *size)
{
    size_t got = 0;
    if (*size == MAX_ANSWER)
        give_up("the broker's answer is too long");
    while (unfinished(SSL_read_ex(broker.tls, answer + *size, MAX_ANSWER - *size, &got))) {
    }
    *size += got;
}

static json_t *read_answer()
{
    AUTO_FREE char *head = or_abort(calloc(1, MAX_ANSWER + 1));
    size_t size = 0;
    char *body;
    while (!(body = strstr(head, "\r\n\r\n")))
        read_more(head, &size);
    *body = '\0';
    body += strlen("\r\n\r\n");
    const char *length = header(head, "Content-Length"), *cookie = header(head, "Set-Cookie");
    while (length && size - (body - head) < strtoull(length, nullptr, 10))
        read_more(head, &size);
    if (cookie) {
        free(broker.cookie);
        broker.cookie = format_text("Cookie: %.*s\r\n", (int)strcspn(cookie, ";\r"), cookie);
    }
    json_t *answer = json_loads(body, 0, nullptr);
    const char *detail = json_string_value(json_object_get(answer, "detail"));
    if (!answer || strncmp(head, "HTTP/1.1 200", strlen("HTTP/1.1 200")) != 0)
        give_up("the broker refused: %s", detail ? detail : "it gave no reason");
    return answer;
}

json_t *https_request(const char *path, const json_t *body)
{
    AUTO_FREE char *content = or_abort(body ? json_dumps(body, JSON_COMPACT) : strdup(""));
    AUTO_FREE char *request =
        format_text("%s %s HTTP/1.1\r\nHost: %s\r\n%sContent-Type: application/json\r\n"
                    "Content-Length: %zu\r\n\r\n%s",
                    body ? "POST" : "GET", path, broker.manifest->broker,
                    broker.cookie ? broker.cookie : "", strlen(content), content);
    while (unfinished(SSL_write(broker.tls, request, (int)strlen(request)))) {
    }
    return read_answer();
}
