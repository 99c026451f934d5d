/* The host's disks, made trustworthy by device-mapper. No setting is ever read from a disk. */
#include "stage.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/dm-ioctl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include "guest/channel/scope.h"
#include "guest/system/mapper.h"

constexpr int BLOCK = 4096;
constexpr uint64_t MIB = 1024 * 1024;
constexpr int SCRATCH_KEY_BYTES = 16;
constexpr uint64_t INTEGRITY_OVERHEAD = 8 * MIB;
/* Kept from scratch in memory, for age and tar to send the results with. */
constexpr uint64_t RESERVED_MEMORY = 32 * MIB;

static int kernel_log = -1;

static char *disk_path(size_t index)
{
    return format_text("/dev/vd%c", (char)('a' + index));
}

int disk_open(size_t index)
{
    AUTO_FREE char *path = disk_path(index);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    must(fd >= 0, "open a disk of the bundle");
    return fd;
}

/* Returns the new device's path, and wipes and frees `parameters`. */
static char *map(const char *type, uint64_t bytes, uint32_t flags, char *parameters)
{
    dev_t device;
    must(map_device(type, bytes, flags, parameters, &device), "map a disk");
    free(parameters);
    return format_text("/dev/dm-%u", minor(device));
}

/* A script may take a failed read for the end of a file, so a bad block halts the guest. */
void disk_mount_verified(size_t index, const struct part *part, const char *folder)
{
    AUTO_FREE char *disk = disk_path(index);
    json_int_t blocks = part->size / BLOCK;
    AUTO_FREE char *device =
        map("verity", part->size, DM_READONLY_FLAG,
            format_text("1 %s %s %d %d %lld %lld sha256 %s - 2 panic_on_corruption panic_on_error",
                        disk, disk, BLOCK, BLOCK, blocks, blocks, part->digest));
    make_folder(folder, 0755);
    must(mount(device, folder, "squashfs", MS_RDONLY | MS_NOSUID | MS_NODEV, nullptr) == 0,
         "mount the image or public data");
}

/* dm-crypt encrypts and authenticates; dm-integrity only stores its nonces and tags. */
static char *map_scratch(size_t index)
{
    AUTO_CLOSE int fd = disk_open(index);
    off_t size = lseek(fd, 0, SEEK_END);
    if (size < (off_t)(2 * INTEGRITY_OVERHEAD))
        give_up("the scratch disk is too small; raise --tmp");
    /* The tags take 32 bytes for each block, which is under 1%. */
    uint64_t bytes = (size - INTEGRITY_OVERHEAD) / 100 * 99 / MIB * MIB;
    AUTO_FREE char *disk = disk_path(index);
    AUTO_FREE char *tagged =
        map("integrity", bytes, 0,
            format_text("%s 0 32 D 3 block_size:%d journal_sectors:1024 fix_padding", disk, BLOCK));
    unsigned char key[SCRATCH_KEY_BYTES];
    char hex[2 * sizeof key + 1];
    must(getrandom(key, sizeof key, 0) == sizeof key, "make a key");
    put_hex(hex, key, sizeof key);
    char *device =
        map("crypt", bytes, 0,
            format_text("capi:aegis128-random %s 0 %s 0 2 integrity:32:aead sector_size:%d", hex,
                        tagged, BLOCK));
    explicit_bzero(key, sizeof key);
    explicit_bzero(hex, sizeof hex);
    return device;
}

/* A block that was never written has no valid tag, so nothing may read one, or read ahead. */
static void mount_encrypted(size_t index, const char *folder)
{
    static const char zeros[16 * BLOCK];
    load_modules("scratch");
    kernel_log = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    must(kernel_log >= 0 && lseek(kernel_log, 0, SEEK_END) >= 0, "follow the kernel's log");
    AUTO_FREE char *device = map_scratch(index);
    AUTO_CLOSE int fd = open(device, O_WRONLY | O_CLOEXEC);
    must(write_all(fd, zeros, sizeof zeros) && fsync(fd) == 0, "write to scratch");
    const char *features = "-Onone,extent,flex_bg,sparse_super2,filetype,dir_index,dir_nlink,"
                           "large_file,huge_file,64bit,uninit_bg";
    const char *options = "-Enodiscard,lazy_itable_init=1,num_backup_sb=0";
    const char *format[] = {"/usr/sbin/mke2fs", "-qFD",  "-b4096", "-I256", "-i16384", "-m0",
                            features,           options, device,   nullptr};
    if (!tool_succeeded(start_tool(format, -1, -1, -1)))
        give_up("can't format scratch");
    must(mount(device, folder, "ext4", MS_NOSUID | MS_NODEV | MS_NOATIME,
               "noinit_itable,inode_readahead_blks=0,nobarrier,errors=panic") == 0,
         "mount scratch");
    disk_check_scratch();
}

void disk_mount_scratch(size_t index, bool on_disk, const char *folder)
{
    make_folder(folder, 0755);
    if (on_disk) {
        mount_encrypted(index, folder);
        return;
    }
    struct sysinfo memory;
    if (sysinfo(&memory) || memory.freeram < 2 * RESERVED_MEMORY)
        give_up("the guest has too little memory; raise --mem");
    AUTO_FREE char *options =
        format_text("mode=755,size=%" PRIu64, memory.freeram - RESERVED_MEMORY);
    must(mount("scratch", folder, "tmpfs", MS_NOSUID | MS_NODEV, options) == 0, "mount scratch");
}

/* dm-crypt can't be told to halt, and counts nothing: its complaints are only in the log. */
void disk_check_scratch()
{
    char record[8192];
    while (kernel_log >= 0) {
        ssize_t size = read(kernel_log, record, sizeof record - 1);
        if (size < 0 && errno == EAGAIN)
            return;
        if (size <= 0)
            give_up(SCRATCH_FAULT);
        record[size] = '\0';
        watch_kernel_record(record);
    }
}
