/* Starts the engine, and takes the container over from its holder. */
#include "keeper.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pwd.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "guest/channel/environment.h"
#include "guest/channel/scope.h"

constexpr int LOG_TAIL = 1500;

static char **job_environment(const struct frame *request)
{
    g_autoptr(GStrvBuilder) env = g_strv_builder_new();
    for (const char *variable = nullptr; (variable = field_get(request, "env", variable));)
        g_strv_builder_add(env, variable);
    return g_strv_builder_end(env);
}

/* Only what it takes to fetch an image: the job's other variables could steer the engine. */
static char **engine_environment(char **job)
{
    g_autoptr(GStrvBuilder) env = g_strv_builder_new();
    for (char **variable = job; *variable; variable++)
        if (g_regex_match_simple("^((?i:(https?|no)_proxy)|REGISTRY_AUTH_FILE|"
                                 "APPTAINER_(CACHEDIR|DOCKER_(USERNAME|PASSWORD)))=",
                                 *variable, G_REGEX_RAW, 0))
            g_strv_builder_add(env, *variable);
    return g_strv_builder_end(env);
}

/* A folder of the host's system would hide the image's. */
static void bind_folder(GPtrArray *binds, const char *path)
{
    if (path && g_path_is_absolute(path) && access(path, X_OK) == 0 &&
        !g_regex_match_simple("^/((usr(/local)?/)?(s?bin|lib(32|64|x32|exec)?(/.*)?)|usr(/local)?|"
                              "etc|opt|run|var|(dev|proc|sys)(/.*)?)?/*$",
                              path, G_REGEX_RAW, 0) &&
        !g_ptr_array_find_with_equal_func(binds, path, g_str_equal, nullptr))
        g_ptr_array_add(binds, g_strdup(path));
}

static int by_path(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

static GPtrArray *choose_binds(const struct job *job, const struct frame *request, char **env,
                               const char *home)
{
    GPtrArray *binds = g_ptr_array_new_with_free_func(g_free);
    g_auto(GStrv) sites =
        g_key_file_get_string_list(job->record, "partition", "binds", nullptr, nullptr);
    for (char **path = sites; path && *path; path++)
        g_ptr_array_add(binds, g_strdup(*path));
    const char *const own[] = {"/tmp",
                               "/var/tmp",
                               home,
                               field_get(request, "folder", nullptr),
                               g_environ_getenv(env, "SLURM_SUBMIT_DIR"),
                               g_environ_getenv(env, "TMPDIR")};
    for (size_t i = 0; i < G_N_ELEMENTS(own); i++)
        bind_folder(binds, own[i]);
    g_autofree char *spool = g_path_get_dirname(field_get(request, "program", nullptr));
    if (g_ascii_strtoull(field_get(request, "step", nullptr), nullptr, 10) == SLURM_BATCH_SCRIPT)
        bind_folder(binds, spool);
    g_ptr_array_sort(binds, by_path);
    return binds;
}

static bool copy_program(const char *source, const char *share, const char *name, GError **error)
{
    g_autofree char *target = g_build_filename(share, name, nullptr);
    g_autofree char *bytes = nullptr;
    size_t size;
    return g_file_get_contents(source, &bytes, &size, error) &&
           g_file_set_contents_full(target, bytes, (gssize)size, 0, 0700, error);
}

/* The guest's agent stands in for Slurm's commands here too, and has them run on the host. */
static bool furnish_share(const char *share, GError **error)
{
    static const char *const commands[] = {PROXIED_COMMANDS};
    g_autofree char *bin = g_build_filename(share, SHARED_BIN, nullptr);
    g_autofree char *proc = g_build_filename(share, SHARED_PROC, nullptr);
    if (g_mkdir_with_parents(bin, 0700) || (symlink("/proc", proc) && errno != EEXIST))
        return fail_errno(error, "can't set up %s", share);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        g_autofree char *link = g_build_filename(bin, commands[i], nullptr);
        if (symlink("../agent", link))
            return fail_errno(error, "can't make %s", link);
    }
    return copy_program(ENTER_PROGRAM, share, SHARED_HOLDER, error) &&
           copy_program(TEE_LIBEXECDIR "/agent", share, "agent", error);
}

static bool explain_engine(const struct launch *launch, GPid pid, int log, GError **error)
{
    int status = 0;
    waitpid(pid, &status, WNOHANG);
    char tail[LOG_TAIL + 1] = "";
    off_t size = lseek(log, 0, SEEK_END);
    bool said = pread(log, tail, LOG_TAIL, MAX(0, size - LOG_TAIL)) > 0;
    const char *cause = said ? g_strstrip(tail) : "it gave no reason";
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        cause = "it was killed; the engine, and what it unpacks, must fit in the job's --mem";
    return fail(error, "%s could not start the image %s:\n%s", (char *)launch->argv->pdata[0],
                launch->image.name, cause);
}

/* The holder's connection, which is to stay open; or -1. */
static int run_engine(struct launch *launch, const char *share, GError **error)
{
    g_autofree char *socket = g_build_filename(share, SHARED_SOCKET, nullptr);
    g_autofree char *log_path = g_build_filename(launch->state, "log", nullptr);
    AUTO_CLOSE int listener = unix_listen(socket);
    AUTO_CLOSE int log = open(log_path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (listener < 0 || log < 0) {
        fail_errno(error, "can't set up %s", launch->state);
        return -1;
    }
    GPid pid;
    if (!g_spawn_async_with_fds("/", (char **)launch->argv->pdata, launch->env,
                                G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_SEARCH_PATH_FROM_ENVP,
                                launch->prepare, launch, &pid, -1, log, log, error)) {
        g_prefix_error(error, "install the container engine, or set engine_path in tee.conf: ");
        return -1;
    }
    AUTO_CLOSE int engine = (int)syscall(SYS_pidfd_open, pid, 0);
    struct pollfd fds[] = {{listener, POLLIN, 0}, {engine, POLLIN, 0}};
    while (poll(fds, G_N_ELEMENTS(fds), -1) < 0) {
    }
    int holder = fds[0].revents ? accept4(listener, nullptr, nullptr, SOCK_CLOEXEC) : -1;
    if (holder < 0)
        explain_engine(launch, pid, log, error);
    return holder;
}

static bool check_enclave_needs(const struct frame *found, const char *image, GError **error)
{
    if (!field_get(found, "runtime", nullptr))
        return fail(error,
                    "the image %s has neither SCONE nor Gramine, so nothing in it could enter an "
                    "enclave; use an image built for one of them, or --tee=sev",
                    image);
    return field_get(found, "device", nullptr) ||
           fail(error,
                "the container can't open the SGX device; have the engine mount all of /dev");
}

static bool take_over(const struct keeper *keeper, int holder, const char *image,
                      struct container *container, GError **error)
{
    struct buffer in = {};
    struct frame found = {};
    bool taken = (receive_fds(holder, container->namespaces, NAMESPACES) &&
                  frame_receive(holder, &in, &found) && found.type == FRAME_SETUP) ||
                 fail(error, "the container of %s ended as it began", image);
    taken = taken && (keeper->link < 0 || check_enclave_needs(&found, image, error));
    if (taken) {
        field_put(&container->description, "image", "%s", image);
        field_put(&container->description, "memory_mib", "%" PRIu64, keeper->memory_mib);
        buffer_append(&container->description, found.data, found.size);
    }
    buffer_free(&in);
    return taken;
}

bool start_container(const struct keeper *keeper, const struct frame *request,
                     struct container *container, GError **error)
{
    const char *folder = field_get(request, "folder", nullptr);
    if (!folder || !field_get(request, "program", nullptr))
        return fail(error, "a task's launcher is from another release");
    g_auto(GStrv) env = job_environment(request);
    struct image image = {};
    bool found = find_image(keeper->job, env, folder, &image, error);
    g_autofree char *name = image.name;
    g_autofree char *share = g_build_filename(keeper->state, SHARE, nullptr);
    if (!found || !furnish_share(share, error))
        return false;

    const struct passwd *user = getpwuid(getuid());
    g_autofree char *home =
        g_strdup(user && access(user->pw_dir, X_OK) == 0 ? user->pw_dir : keeper->state);
    g_autoptr(GPtrArray) binds =
        choose_binds(keeper->job, request, env, user ? user->pw_dir : nullptr);
    g_autoptr(GPtrArray) argv = g_ptr_array_new_with_free_func(g_free);
    struct launch launch = {.state = keeper->state,
                            .home = home,
                            .image = image,
                            .binds = binds,
                            .argv = argv,
                            .env = engine_environment(env)};
    int holder = plan_launch(keeper->job, &launch, error) ? run_engine(&launch, share, error) : -1;
    g_strfreev(launch.env);
    return holder >= 0 && take_over(keeper, holder, name, container, error);
}
