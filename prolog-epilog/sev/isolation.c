/*
 * The small root step before libvirt. QEMU runs with the user's id, so it gains nothing on the
 * host, but under a group that the user lacks, so the user can't attach to it or look into its
 * /proc. Its devices and libvirt's state exist only in its own mount namespace.
 */
#include "sev.h"

#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "guest/channel/scope.h"

/* For the file system's own tables, so that all of --tmp is left to the job. */
constexpr int SCRATCH_EXTRA_PERCENT = 4;
constexpr int SCRATCH_EXTRA_MIB = 24;

static bool grant_device(const char *private, const char *device, gid_t group, GError **error)
{
    struct stat real;
    if (stat(device, &real))
        return true; /* libvirt will say what is missing */
    g_autofree char *name = g_path_get_basename(device);
    g_autofree char *copy = g_build_filename(private, name, nullptr);
    if (mknod(copy, S_IFCHR, real.st_rdev) || chown(copy, 0, group) || chmod(copy, 0660) ||
        mount(copy, device, nullptr, MS_BIND, nullptr))
        return fail_errno(error, "can't grant %s to QEMU", device);
    return true;
}

/* The file has no name outside this mount namespace, so it goes when QEMU does. */
static bool make_scratch(const struct job *job, uid_t owner, GError **error)
{
    uint64_t mib = job_number(job, "allocation", "scratch_mib");
    if (mib == 0)
        return true;
    const char *folder = job_text(job, "guest", "scratch");
    g_autofree char *name = g_build_filename(folder, "slurm-tee-scratch-XXXXXX", nullptr);
    AUTO_CLOSE int file = mkostemp(name, O_CLOEXEC);
    g_autofree char *source = g_strdup_printf("/proc/self/fd/%d", file);
    bool made = file >= 0 && mknod(job_path(job, SCRATCH), S_IFREG, 0) == 0 &&
                mount(source, job_path(job, SCRATCH), nullptr, MS_BIND, nullptr) == 0;
    if (!made)
        fail_errno(error, "can't make the job's scratch disk in %s", folder);
    unlink(name);
    struct statfs filesystem;
    if (made && fstatfs(file, &filesystem) == 0 && filesystem.f_type == TMPFS_MAGIC)
        return fail(error, "--tmp needs a disk, and %s is memory; set scratch in tee.conf", folder);
    off_t bytes = (off_t)(mib + mib * SCRATCH_EXTRA_PERCENT / 100 + SCRATCH_EXTRA_MIB) << 20;
    if (made && (fchown(file, owner, 0) || fallocate(file, 0, 0, bytes)))
        return fail_errno(error, "can't set %" PRIu64 " MiB aside in %s for --tmp", mib, folder);
    return made;
}

static bool make_private_mounts(const char *private, GError **error)
{
    if (unshare(CLONE_NEWNS) || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) ||
        mkdir(private, 0) ||
        mount("tmpfs", private, "tmpfs", MS_NOSUID | MS_NOEXEC, "mode=700,size=16m") ||
        mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr))
        return fail_errno(error, "can't make QEMU's mount namespace");
    /* A libvirt that has root and sees cgroups moves QEMU out of the job's. */
    return umount2("/sys/fs/cgroup", MNT_DETACH) == 0 ||
           fail_errno(error, "can't hide the cgroups from libvirt");
}

bool isolate_hypervisor(const struct job *job, GError **error)
{
    const char *private = job_path(job, PRIVATE);
    bool real = !job_is_emulated(job);
    gid_t group = 0;
    if (!guests_group(job, &group, error) || !make_private_mounts(private, error) ||
        !grant_device(private, "/dev/kvm", group, error) ||
        (real && !grant_device(private, "/dev/sev", group, error)))
        return false;
    /* SEV pins all of the guest's memory. The job's cgroup still limits it. */
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) && real)
        return fail_errno(error, "can't lift the limit on locked memory");
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}))
        return fail_errno(error, "can't turn core dumps off");

    uid_t owner = job_flag(job, "guest", "launch_as_root") ? 0 : job_number(job, "job", "uid");
    if (!make_scratch(job, owner, error))
        return false;
    if (chown(private, owner, group) || setgroups(0, nullptr) || setgid(group) || setuid(owner) ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        return fail_errno(error, "can't give up root");
    return true;
}
