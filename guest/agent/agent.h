/* The guest's first process. It mounts the host's files as its root, then runs the job's tasks. */
#pragma once

#include "guest/channel/protocol.h"

/* The guest's own files. /dev is the one folder that every host has and that no job needs. */
#define OWN_DIR "/dev/.tee"
#define COMMAND_SOCKET OWN_DIR "/commands"
#define PRIVATE_DIR OWN_DIR "/private"
#define PRIVATE_TMP PRIVATE_DIR "/tmp"

/* system.c */
void report_failures_to(int port);
/* Tells the supervisor why the guest can't go on, with errno's text where the format has %m. */
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char *format, ...);
/* The start of a small file; empty if it can't be read. */
const char *read_text(const char *path, char *text, size_t size);
void mount_new(const char *type, const char *target, unsigned long flags, const char *options);
bool mount_bind(const char *source, const char *target);
const char *setup_text(const struct frame *setup, const char *name);
uint64_t setup_number(const struct frame *setup, const char *name);

/* devices.c */
/* A folder of the initramfs's /modules, or "." for those that every guest needs. */
void load_modules(const char *group);
int open_port(const char *name);

/* network.c. With several nodes, the first sends the guest's key, and the second takes theirs. */
void start_network(const struct frame *setup, int port);
void meet_peers(int port, struct buffer *in);

/* scratch.c: the first while the initramfs is the root, and the second once the host's files are.
 */
void open_scratch();
void mount_private_storage(const struct frame *setup);

/* forward.c: carries FUSE messages between the kernel and the host, for good. */
[[noreturn]] void forward_files(int device, int port);

/* window.c: the first while the initramfs is the root. */
struct fuse_in_header;
struct fuse_out_header;
void window_prepare();
/* Room for any request, such that window_offer can move a write's data out of it. */
struct fuse_in_header *window_request_buffer();
void window_offer(struct fuse_in_header *request);
/* For a reply whose data are in the window, the whole message, until the next call; else nullptr.
 */
const char *window_take(struct fuse_out_header *reply);
/* A runner's send_bulk, and the host's answer to it. */
size_t window_send(uint32_t session, int stream, int pipe, size_t most, struct buffer *port);
void window_release(const struct frame *frame);

/* root.c: returns the process that carries the files. */
pid_t enter_host_root(const struct frame *setup, int files_port);
/* Lays the `file` fields, "PATH\nCONTENT", over the host's files. */
void replace_files(const struct frame *fields);

/* tmp.c */
void make_private_tmp();
/*
 * Shows what the host has in /tmp, before the first task. nullptr if /tmp stays private. Otherwise
 * the TMPDIR there that the job came with, which tasks must not keep.
 */
char *show_host_tmp(const struct frame *setup, const struct exec_request *request);

/* tasks.c: `helpers` are the processes that the guest can't do without. */
void serve_tasks(int port, struct buffer *in, const struct frame *setup, const pid_t helpers[2]);

/* process.c: takes on the user and the settings of the relay, and runs its program. */
void become_task(const struct frame *setup, struct exec_request *request,
                 const char *exposed_tmpdir);

/* cgroups.c: one for the job, one in it for each step, and one in that for each session. */
void cgroups_start(uint64_t memory_mib);
void cgroups_add(uint32_t session, uint32_t step);
bool cgroups_enter(uint32_t session);
void cgroups_signal(uint32_t session, pid_t except, int number);
void cgroups_freeze(uint32_t session, bool frozen);
/* Ends the step's processes with its last session. Returns how many were killed for memory. */
uint64_t cgroups_remove(uint32_t session);
void cgroups_kill_all();

/* usage.c: the job's own figures so far, as a frame. */
void put_usage(struct buffer *port);
#define JOB_CGROUP "/sys/fs/cgroup/job"
/* The number after `key` in a file of lines "key number"; with key "", the file's one number. */
bool read_counter(const char *path, const char *key, uint64_t *value);

/* command.c: main(), where this program stands in for one of Slurm's commands. */
int run_host_command(char **argv);
