/*
 * Stands in for machine.c, disks.c and network.c, so that the rest of a sealed guest's program runs
 * in a PID and mount namespace, with no boot. The port is its stdin, and a disk is the file disk-N.
 * A verified disk is the folder named after its root hash, so dm-verity is not tested here.
 * The files vmstat and kmsg are the kernel's counters and log.
 */
#include "guest/sealed/stage.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>

#include "guest/channel/scope.h"

constexpr int EPYC_MILAN = 0xa00f11;

void machine_start()
{
    port_use(STDIN_FILENO);
    must(mount("vmstat", "/proc/vmstat", nullptr, MS_BIND, nullptr) == 0, "mount the counters");
}

bool machine_report(const unsigned char *, unsigned char *)
{
    return false;
}

json_t *machine_shape()
{
    return json_pack("{si si}", "vcpus", 1, "cpu_signature", EPYC_MILAN);
}

void machine_lock()
{
}

int disk_open(size_t index)
{
    AUTO_FREE char *path = format_text("disk-%zu", index);
    return open(path, O_RDONLY | O_CLOEXEC);
}

void disk_mount_verified(size_t, const struct part *part, const char *folder)
{
    make_folder(folder, 0755);
    must(mount(part->digest, folder, nullptr, MS_BIND, nullptr) == 0,
         "mount the image or public data");
}

void disk_mount_scratch(size_t, bool, const char *folder)
{
    make_folder(folder, 0755);
    must(mount("scratch", folder, "tmpfs", 0, "mode=755,size=32m") == 0, "mount scratch");
}

void disk_check_scratch()
{
    FILE *log = fopen("kmsg", "re");
    if (!log)
        return;
    for (char record[256]; fgets(record, sizeof record, log);)
        watch_kernel_record(record);
    fclose(log);
}

/* A made-up key, and no tunnel. */
json_t *network_make_key()
{
    unsigned char key[DIGEST_SIZE];
    char hex[HEX_DIGEST_SIZE];
    must(getentropy(key, sizeof key) == 0, "make a key");
    put_hex(hex, key, sizeof key);
    return json_string(hex);
}

void network_join(const struct manifest *, const json_t *)
{
}
