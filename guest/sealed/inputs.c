/* From the bundle's disks to scratch: disk | digest | age | tar. */
#include "stage.h"

#include <openssl/evp.h>
#include <string.h>
#include <sys/mman.h>

#include "guest/channel/scope.h"

/* Whether all of the part could be fed to `pipe`, and has the manifest's digest. */
static bool feed(int disk, const struct part *part, int pipe)
{
    static unsigned char chunk[256 * 1024];
    EVP_MD_CTX *hash = or_abort(EVP_MD_CTX_new());
    bool good = EVP_DigestInit(hash, EVP_sha256());
    for (size_t left = part->size, size; good && left > 0; left -= size) {
        size = left < sizeof chunk ? left : sizeof chunk;
        good = read_all(disk, chunk, size) && EVP_DigestUpdate(hash, chunk, size) &&
               write_all(pipe, chunk, size);
    }
    unsigned char digest[DIGEST_SIZE];
    char hex[HEX_DIGEST_SIZE] = "";
    if (good && EVP_DigestFinal(hash, digest, nullptr))
        put_hex(hex, digest, sizeof digest);
    EVP_MD_CTX_free(hash);
    return strcmp(hex, part->digest) == 0;
}

void unpack_part(const struct manifest *manifest, size_t index, struct bytes key,
                 const char *folder)
{
    int identity = memfd_create("identity", MFD_CLOEXEC), encrypted[2], plain[2];
    must(identity >= 0 && write_all(identity, key.data, key.size), "hand over a key");
    make_pipe(encrypted);
    make_pipe(plain);
    const char *decrypt[] = {"/usr/bin/age", "--decrypt", "--identity=/proc/self/fd/3", nullptr};
    /* With --ignore-zeros it reads to the end, so age gets to check its last chunk. */
    const char *extract[] = {"/usr/bin/tar",   "-xf", "-",    "--no-same-owner",
                             "--ignore-zeros", "-C",  folder, nullptr};
    pid_t age = start_tool(decrypt, encrypted[0], plain[1], identity);
    pid_t tar = start_tool(extract, plain[0], -1, -1);

    AUTO_CLOSE int disk = disk_open(index);
    bool intact = feed(disk, &manifest->parts[index], encrypted[1]);
    close(encrypted[1]);
    intact &= tool_succeeded(age);
    if (tool_succeeded(tar) && intact)
        return;
    disk_check_scratch();
    if (scratch_is_full())
        give_up("the inputs don't fit in scratch; raise --mem, or --tmp for a bundle with "
                "--disk-scratch");
    if (watch_shortage())
        give_up("memory ran out while part-%zu was unpacked; raise --mem", index);
    give_up("part-%zu of the bundle is not what the manifest names", index);
}

void attach_data(const struct manifest *manifest, const struct bytes *keys, const json_t *names)
{
    make_folder("scratch/input", 0755);
    for (size_t i = PART_FIRST_DATA; i < manifest->part_count; i++) {
        const char *name = json_string_value(json_array_get(names, i - PART_FIRST_DATA));
        if (!name || strchr(name, '/') || strcmp(name, "..") == 0)
            give_up("part-%zu of the bundle has no name", i);
        AUTO_FREE char *folder = format_text("scratch/input/%s", name);
        make_folder(folder, 0755);
        if (manifest->parts[i].encrypted)
            unpack_part(manifest, i, keys[i], folder);
        else
            disk_mount_verified(i, &manifest->parts[i], folder);
    }
}
