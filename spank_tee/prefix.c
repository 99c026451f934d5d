/* Puts our launcher in front of a task's command line. */
#include "plugin.h"

#include <slurm/slurm_version.h>

#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 11, 0)

bool prefix_task(spank_t spank, int count, const char **prefix)
{
    return spank_prepend_task_argv(spank, count, prefix) == ESPANK_SUCCESS;
}

#else

/*
 * Older releases have no call for this. Starting the launcher from here would skip TaskProlog, the
 * limits and later plugins, and the command line of a --multi-prog task is out of SPANK's reach.
 * So in this one process, which is already the task's, slurmstepd's reference to execve is pointed
 * at a function that adds the prefix.
 */
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "guest/channel/scope.h"

static struct {
    pid_t task;
    int count;
    const char **prefix;
} wanted;

static int prefixed_execve(const char *path, char *const argv[], char *const env[])
{
    if (getpid() != wanted.task) /* the site's TaskProlog */
        return execve(path, argv, env);
    size_t argc = 0;
    while (argv[argc])
        argc++;
    AUTO_FREE char **whole = calloc(wanted.count + argc + 1, sizeof *whole);
    if (!whole)
        return -1;
    memcpy(whole, wanted.prefix, wanted.count * sizeof *whole);
    memcpy(whole + wanted.count, argv, argc * sizeof *whole);
    return execve(whole[0], whole, env);
}

/* NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers */
static uintptr_t dynamic_entry(const struct link_map *program, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = program->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

static bool redirect_execve(const struct link_map *program)
{
    const Elf64_Rela *slots = (const void *)dynamic_entry(program, DT_JMPREL);
    const Elf64_Sym *symbols = (const void *)dynamic_entry(program, DT_SYMTAB);
    const char *names = (const void *)dynamic_entry(program, DT_STRTAB);
    if (!slots || !symbols || !names)
        return false;
    for (size_t i = 0; i < dynamic_entry(program, DT_PLTRELSZ) / sizeof *slots; i++) {
        if (strcmp(names + symbols[ELF64_R_SYM(slots[i].r_info)].st_name, "execve") != 0)
            continue;
        uintptr_t slot = program->l_addr + slots[i].r_offset;
        uintptr_t page = slot - slot % getpagesize();
        if (mprotect((void *)page, getpagesize(), PROT_READ | PROT_WRITE))
            return false;
        *(void **)slot = prefixed_execve;
        return true;
    }
    return false;
}
/* NOLINTEND(performance-no-int-to-ptr) */

bool prefix_task(spank_t spank, int count, const char **prefix)
{
    wanted.task = getpid();
    wanted.count = count;
    wanted.prefix = prefix;
    return redirect_execve(_r_debug.r_map);
}

#endif
