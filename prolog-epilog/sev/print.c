/* supervisor domain: prints the domain that a job would get, to try a template without a job. */
#include "domain.h"
#include "sev.h"

int sev_print_domain(int argc, char **argv)
{
    struct domain_request request = {.name = "tee",
                                     .templates = TEE_DATADIR "/templates",
                                     .qemu = "/usr/bin/qemu-system-x86_64",
                                     .image = TEE_LIBDIR "/guest",
                                     .firmware = "/usr/share/ovmf/OVMF.fd",
                                     .channels = TEE_RUNDIR "/job-1/" CHANNELS,
                                     .cpus = "0",
                                     .nodes = "0",
                                     .memory_mib = 1024,
                                     .network = true};
    const char *capabilities_path = NULL;
    const GOptionEntry entries[] = {
        {"protection", 0, 0, G_OPTION_ARG_STRING, &request.protection,
         "sev, sev-es or sev-snp; without it, emulation", "NAME"},
        {"capabilities", 0, 0, G_OPTION_ARG_FILENAME, &capabilities_path,
         "What `virsh domcapabilities` prints", "FILE"},
        {"templates", 0, 0, G_OPTION_ARG_FILENAME, &request.templates, "As in tee.conf", "DIR"},
        {"image", 0, 0, G_OPTION_ARG_FILENAME, &request.image, "As in tee.conf", "DIR"},
        {"firmware", 0, 0, G_OPTION_ARG_FILENAME, &request.firmware, "Empty for QEMU's own",
         "FILE"},
        {"channels", 0, 0, G_OPTION_ARG_FILENAME, &request.channels, "Folder of the sockets",
         "DIR"},
        {"cpus", 0, 0, G_OPTION_ARG_STRING, &request.cpus, "The job's CPUs", "0,1,4"},
        {"nodes", 0, 0, G_OPTION_ARG_STRING, &request.nodes, "The job's NUMA nodes", "0,1"},
        {"memory", 0, 0, G_OPTION_ARG_INT64, &request.memory_mib, "The guest's memory", "MIB"},
        {0},
    };
    g_autoptr(GOptionContext) options = g_option_context_new("domain");
    g_option_context_add_main_entries(options, entries, NULL);
    g_autoptr(GError) error = NULL;
    g_autofree char *capabilities = NULL;
    g_autofree char *xml = NULL;
    if (g_option_context_parse(options, &argc, &argv, &error) &&
        (!capabilities_path ||
         g_file_get_contents(capabilities_path, &capabilities, NULL, &error))) {
        request.capabilities = capabilities ? capabilities : "";
        request.kvm = request.protection != NULL;
        xml = domain_xml(&request, &error);
    }
    if (xml)
        g_print("%s", xml);
    else
        g_printerr("tee: %s\n", error->message);
    return !xml;
}
