/* The part that serves the node's files to the guest. */
#include "sev.h"

#include "guest/channel/environment.h"
#include "prolog-epilog/files/files.h"

bool run_files(const struct part_context *context, GError **error)
{
    if (!become_user(context->job, error))
        return false;
    if (!nodes_start("/"))
        return fail_errno(error, "can't open the root folder");
    /* The agent lays mounts over these: see guest/agent/root.c, and the files of setup.c. */
    static const char *const covered[] = {"/dev",        "/proc",           "/sys",
                                          "/tmp",        "/etc/group",      "/etc/hosts",
                                          "/etc/passwd", "/etc/resolv.conf"};
    static const char *const commands[] = {REPLACED_COMMANDS};
    for (size_t i = 0; i < G_N_ELEMENTS(covered); i++)
        node_pin(covered[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        g_autofree char *path = g_build_filename(SLURM_BINDIR, commands[i], nullptr);
        node_pin(path);
    }
    return files_serve(accept_qemu(context->fds[0]), context->fds[1]) ||
           fail(error, "the guest sent a malformed request for files");
}
