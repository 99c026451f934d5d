/*
 * The first and only program of a sealed guest. It works in the current folder:
 *
 *   image/           the software image
 *   scratch/job/     script and settings.json
 *   scratch/input/   inputs and data sets
 *   scratch/out/     work/, stdout and stderr, which become the results
 *   logs/            the ends of stdout and stderr, which a stopped job sends first
 *   jail/            what the job sees as /
 *
 * A function that can't do its work calls give_up(), so none returns an error.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

#include "guest/channel/io.h"
#include "guest/system/addresses.h"
#include "port.h"

constexpr int JOB_USER = 1000;
constexpr int MAX_NODES = 256;
constexpr int DIGEST_SIZE = 32;
constexpr int HEX_DIGEST_SIZE = 2 * DIGEST_SIZE + 1;

/* manifest.c */
struct part {
    bool encrypted;
    const char *digest;
    json_int_t size;
};

enum { PART_JOB, PART_IMAGE, PART_FIRST_DATA };

struct manifest {
    const char *text;
    char digest[HEX_DIGEST_SIZE];
    struct part parts[MAX_PARTS]; /* each on the disk with its number; scratch is on the next */
    size_t part_count;
    const char *recipient, *broker, *broker_key;
    int disk_scratch;
    int nodes;

    /* What the host adds. */
    json_t *task; /* the array index, or null */
    int rank;
    json_t *label,
        *endpoints; /* for several nodes: a name for the run, and [address, port] by rank */
};

/* Has the host hand it over, and accepts it only if it is the one that the guest was launched for.
 */
void manifest_receive(struct manifest *manifest, const unsigned char *host_data);

/* evidence.c */
constexpr int REPORT_SIZE = 0x4a0;
constexpr int REPORT_DATA_SIZE = 64;
constexpr int REPORT_HOST_DATA = 0xc0;

struct report {
    unsigned char bytes[REPORT_SIZE];
    bool emulated;
};

/* A report whose REPORT_DATA is the digest of `claim`, written as canonical JSON. */
struct report attest(const char *algorithm, const json_t *claim);
json_t *report_as_json(const struct report *report);

struct key_pair {
    json_t *private, *public; /* JWKs */
};

struct key_pair new_key_pair(const char *algorithm);

/* https.c: one connection to the manifest's broker. */
void https_connect(const struct manifest *manifest);
/* POST, or GET if there is no body. Keeps the session's cookie. */
json_t *https_request(const char *path, const json_t *body);

/*
 * broker.c: fills in the age identity of each encrypted part. Given this node's WireGuard key, it
 * returns those of all the job's nodes, by rank.
 */
json_t *fetch_keys(const struct manifest *manifest, struct bytes keys[MAX_PARTS],
                   json_t *tunnel_key);

/* inputs.c */
void unpack_part(const struct manifest *manifest, size_t index, struct bytes key,
                 const char *folder);
/* Decrypts or mounts each under the name that the job's settings give it. */
void attach_data(const struct manifest *manifest, const struct bytes *keys, const json_t *names);

/* jail.c */
void jail_build();
/* Removes the links to the inputs from the work folder. */
void jail_unlink_inputs();

/* job.c: runs the script, and returns its wait status once no other process is left. */
int job_run(const json_t *settings, const struct manifest *manifest, bool emulated);

/* watch.c */
#define SCRATCH_FAULT "a block of scratch was changed, or the node's disk is faulty"

json_int_t scratch_size();
bool scratch_is_full();
/* Notes a full scratch, and gives up on a faulty one. Returns how soon to call it again, in ms. */
int watch_scratch();
/* "memory" or "scratch" if the job ran out of it, or nullptr. */
const char *watch_shortage();
/* Gives up if this record of /dev/kmsg may tell of a disk's fault. */
void watch_kernel_record(const char *record);

/* results.c */
struct signer {
    struct key_pair keys;
    struct report report; /* vouches for the key */
};

struct signer new_signer();
void send_results(const struct manifest *manifest, const struct signer *signer, const json_t *peers,
                  int status);

/* tools.c */
/* Gives up, with errno's text, unless `done`. */
void must(bool done, const char *what);
void make_folder(const char *path, mode_t mode);
void put_file(const char *path, const char *text);
/* `fds` become its descriptors 0, 1 and 3, and are closed here; -1 stands for /dev/null. */
pid_t start_tool(const char *const *argv, int input, int output, int extra);
bool tool_succeeded(pid_t tool);
void make_pipe(int ends[2]);

/* machine.c, disks.c and network.c: all that needs the guest's own kernel. */
void machine_start();
/* False if there is no secure processor. */
bool machine_report(const unsigned char *report_data, unsigned char *report);
/* What a verifier needs to compute the measurement. */
json_t *machine_shape();
/* From here on, nothing can ask for a report or load a module. */
void machine_lock();
void load_modules(const char *group);
int disk_open(size_t index);
void disk_mount_verified(size_t index, const struct part *part, const char *folder);
void disk_mount_scratch(size_t index, bool on_disk, const char *folder);
/* Gives up if a block of scratch has been changed, or could not be read or written. */
void disk_check_scratch();
void network_loopback();
/* Returns the public half. */
json_t *network_make_key();
void network_join(const struct manifest *manifest, const json_t *keys);
