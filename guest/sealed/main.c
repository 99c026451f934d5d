/* The way of a sealed job inside its guest. */
#include "stage.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "guest/channel/scope.h"

int main()
{
    /* It kills all other processes when the job ends. */
    if (getpid() != 1) {
        fprintf(stderr, "This program is a sealed guest's init.\n");
        return 2;
    }
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    machine_start();

    static struct manifest manifest;
    struct signer signer = new_signer();
    manifest_receive(&manifest, signer.report.bytes + REPORT_HOST_DATA);
    /* Before the broker is asked, so that a fault here costs no run. */
    disk_mount_verified(PART_IMAGE, &manifest.parts[PART_IMAGE], "image");
    disk_mount_scratch(manifest.part_count, manifest.disk_scratch, "scratch");

    struct bytes keys[MAX_PARTS] = {};
    json_t *peers = fetch_keys(&manifest, keys, manifest.nodes > 1 ? network_make_key() : nullptr);
    if (peers)
        network_join(&manifest, peers);
    machine_lock();

    unpack_part(&manifest, PART_JOB, keys[PART_JOB], "scratch");
    json_t *settings = json_load_file("scratch/job/settings.json", 0, nullptr);
    if (!settings)
        give_up("the bundle has no settings");
    attach_data(&manifest, keys, json_object_get(settings, "data"));
    for (size_t i = 0; i < manifest.part_count; i++)
        if (keys[i].data)
            explicit_bzero(keys[i].data, keys[i].size);

    jail_build();
    int status = job_run(settings, &manifest, signer.report.emulated);
    jail_unlink_inputs();
    send_results(&manifest, &signer, peers, status);
    port_linger();
}
