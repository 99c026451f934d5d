/* How each engine is told to run the holder. No word of it ever passes through a shell. */
#include "keeper.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#define HOLDER SHARE_MOUNT "/" SHARED_HOLDER

[[gnu::format(printf, 2, 3)]] static void add(struct launch *launch, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_add(launch->argv, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

/* For fixed words only. */
static void add_words(struct launch *launch, const char *line)
{
    g_auto(GStrv) words = g_strsplit(line, " ", -1);
    for (char **word = words; *word; word++)
        add(launch, "%s", *word);
}

static void set(struct launch *launch, const char *name, const char *value)
{
    launch->env = g_environ_setenv(launch->env, name, value, TRUE);
}

/* Both engines read this option as a line of CSV. */
static void add_mount(struct launch *launch, const char *source, const char *target)
{
    g_autoptr(GString) from = g_string_new(source);
    g_autoptr(GString) to = g_string_new(target);
    g_string_replace(from, "\"", "\"\"", 0);
    g_string_replace(to, "\"", "\"\"", 0);
    add(launch, "--mount=type=bind,\"source=%s\",\"destination=%s\"", from->str, to->str);
}

static void add_mounts(struct launch *launch)
{
    g_autofree char *share = g_build_filename(launch->state, SHARE, nullptr);
    add_mount(launch, share, SHARE_MOUNT);
    for (size_t i = 0; i < launch->binds->len; i++)
        add_mount(launch, launch->binds->pdata[i], launch->binds->pdata[i]);
}

static void plan_apptainer(struct launch *launch)
{
    add_words(launch, "--quiet exec --userns --cleanenv --no-eval --no-mount=cwd,home,tmp --cwd=/");
    add_mounts(launch);
    add(launch, "--");
    add(launch, "%s", launch->image.name);
    add(launch, HOLDER);
}

/* Podman's state is the job's own: through the home folder, jobs on all nodes would share one. */
static void add_podman_storage(struct launch *launch)
{
    g_autofree char *own =
        g_build_filename(launch->home, ".local/share/containers/storage", nullptr);
    g_autofree char *plain = g_build_filename(own, "vfs-images", nullptr);
    const char *driver = access(plain, F_OK) == 0 ? "vfs" : "overlay";
    add(launch, "--root=%s/storage", launch->state);
    add(launch, "--runroot=%s/run", launch->state);
    add(launch, "--storage-driver=%s", driver);
    /* The user owns all of an image's files. */
    add(launch, "--storage-opt=%s.ignore_chown_errors=true", driver);
    if (launch->image.form == IMAGE_REFERENCE && access(own, F_OK) == 0)
        add(launch, "--storage-opt=%s.imagestore=%s", driver, own);
}

static void add_file(struct launch *launch, const char *target, const char *text)
{
    g_autofree char *source = g_build_filename(launch->state, basename(target), nullptr);
    g_file_set_contents_full(source, text, -1, 0, 0644, nullptr);
    add_mount(launch, source, target);
}

/* The container has one user and one group, so the image's other names would mean nothing. */
static void add_podman_names(struct launch *launch)
{
    const struct passwd *user = getpwuid(getuid());
    const struct group *group = getgrgid(getgid());
    if (!user || !group)
        return;
    g_autofree char *users =
        g_strdup_printf("root:x:0:0::/root:/bin/sh\n%s:x:%u:%u:%s:%s:%s\n", user->pw_name,
                        user->pw_uid, user->pw_gid, user->pw_gecos, user->pw_dir, user->pw_shell);
    g_autofree char *groups = g_strdup_printf("root:x:0:\n%s:x:%u:\n", group->gr_name, getgid());
    add(launch, "--passwd=false");
    add_file(launch, "/etc/passwd", users);
    add_file(launch, "/etc/group", groups);
}

static void plan_podman(struct launch *launch)
{
    const struct image *image = &launch->image;
    /*
     * It starts in a user namespace, as under `podman unshare`. To make its own it would run
     * newuidmap, which a guest can't, and leave a helper process behind.
     */
    g_autofree char *user = g_strdup_printf("%u", getuid());
    g_autofree char *group = g_strdup_printf("%u", getgid());
    set(launch, "_CONTAINERS_USERNS_CONFIGURED", "done");
    set(launch, "_CONTAINERS_ROOTLESS_UID", user);
    set(launch, "_CONTAINERS_ROOTLESS_GID", group);
    set(launch, "XDG_RUNTIME_DIR", launch->state);
    /* Given the user's bus, it would have systemd move it out of the job's cgroup. */
    set(launch, "DBUS_SESSION_BUS_ADDRESS", "disabled:");
    add_podman_storage(launch);
    /* Podman makes no cgroup, nor asks systemd for one, so all of it stays in the job's. */
    add_words(launch, "--log-level=fatal --runtime=runc --cgroup-manager=cgroupfs "
                      "--events-backend=none run --quiet --cgroups=no-conmon --log-driver=none "
                      "--network=host --ipc=host --uts=host --pid=host --user=0:0 --workdir=/ "
                      "--http-proxy=false --image-volume=ignore --no-healthcheck --read-only "
                      "--read-only-tmpfs=false --security-opt=label=disable --entrypoint=" HOLDER);
    if (access("/etc/localtime", R_OK) == 0)
        add(launch, "--tz=local");
    add_podman_names(launch);
    add_mount(launch, "/dev", "/dev");
    add_mount(launch, "/dev/shm", "/dev/shm"); /* or Podman 5 makes it read-only */
    add_mounts(launch);
    launch->prepare = prepare_podman;
    if (image->form == IMAGE_FOLDER)
        add(launch, "--rootfs");
    add(launch, "--");
    const char *transport = g_str_has_suffix(image->name, ".tar") ? "docker-archive:" : "sif:";
    if (image->form == IMAGE_FOLDER)
        add(launch, "%s/" PODMAN_ROOT, launch->state);
    else
        add(launch, "%s%s", image->form == IMAGE_FILE ? transport : "", image->name);
}

bool plan_launch(const struct job *job, struct launch *launch, GError **error)
{
    static const struct {
        const char *name;
        void (*plan)(struct launch *launch);
    } engines[] = {{"apptainer", plan_apptainer}, {"podman", plan_podman}};
    const char *name = job_text(job, "partition", "engine");
    const char *program = job_text(job, "partition", "engine_path");
    g_autofree char *folder = *program ? g_path_get_dirname(program) : g_strdup("/usr/local/bin");
    g_autofree char *path = g_strconcat(folder, ":/usr/bin:/usr/sbin:/bin:/sbin", nullptr);
    set(launch, "PATH", path);
    set(launch, "HOME", launch->home);
    set(launch, "TMPDIR", launch->state);
    add(launch, "%s", *program ? program : name);
    for (size_t i = 0; i < G_N_ELEMENTS(engines); i++) {
        if (strcmp(engines[i].name, name) != 0)
            continue;
        engines[i].plan(launch);
        add(launch, "--hold");
        add(launch, "%u", getuid());
        add(launch, "%u", getgid());
        g_ptr_array_add(launch->argv, nullptr);
        return true;
    }
    return fail(error, "this release of slurm-tee has no container engine \"%s\"", name);
}
