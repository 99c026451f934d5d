/* supervisor domain: prints the domain that a job would get, to try a template without a job. */
#include "domain.h"
#include "prolog-epilog/sealed/launch.h"
#include "sev.h"

constexpr int SAME_NODE = 10;
constexpr int OTHER_NODE = 32;

/* A made-up host with room for anything. CPUs beyond the list of nodes are on its last. */
static struct topology *imagine_host(const char *cpu_list, const char *node_list)
{
    g_auto(GStrv) cpus = g_strsplit(*cpu_list ? cpu_list : "0", ",", -1);
    g_auto(GStrv) nodes = g_strsplit(*node_list ? node_list : "0", ",", -1);
    struct topology *host = topology_new();
    host->node_count = MAX_NUMA_NODES;
    for (guint i = 0; cpus[i]; i++) {
        unsigned number = strtoul(cpus[i], nullptr, 10);
        unsigned node =
            strtoul(nodes[MIN(i, g_strv_length(nodes) - 1)], nullptr, 10) % MAX_NUMA_NODES;
        g_array_append_vals(host->cpus, &(struct host_cpu){number, node, number, 1}, 1);
        host->memory_mib[node] = UINT32_MAX;
        for (unsigned other = 0; other < MAX_NUMA_NODES; other++)
            host->distance[node][other] = other == node ? SAME_NODE : OTHER_NODE;
    }
    return host;
}

int sev_print_domain(int argc, char **argv)
{
    struct domain_request request = {.name = "tee",
                                     .templates = TEE_DATADIR "/templates",
                                     .qemu = "/usr/bin/qemu-system-x86_64",
                                     .image = TEE_LIBDIR "/guest",
                                     .firmware = "/usr/share/ovmf/OVMF.fd",
                                     .channels = TEE_RUNDIR "/job-1/" CHANNELS,
                                     .memory_mib = 1024,
                                     .network = true};
    const char *capabilities_path = nullptr, *cpus = "", *nodes = "", *policy = "";
    gboolean exclusive = FALSE, sealed = FALSE;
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
        {"cpus", 0, 0, G_OPTION_ARG_STRING, &cpus, "The job's CPUs", "0,1,4"},
        {"nodes", 0, 0, G_OPTION_ARG_STRING, &nodes, "The NUMA node of each", "0,0,1"},
        {"numa", 0, 0, G_OPTION_ARG_STRING, &policy, "As --tee-numa", "POLICY"},
        {"exclusive", 0, 0, G_OPTION_ARG_NONE, &exclusive, "The cores are the job's own", nullptr},
        {"sealed", 0, 0, G_OPTION_ARG_NONE, &sealed, "A sealed job, with --image its system",
         nullptr},
        {"scratch", 0, 0, G_OPTION_ARG_FILENAME, &request.scratch, "The scratch disk", "FILE"},
        {"memory", 0, 0, G_OPTION_ARG_INT64, &request.memory_mib, "The guest's memory", "MIB"},
        {},
    };
    g_autoptr(GOptionContext) options = g_option_context_new("domain");
    g_option_context_add_main_entries(options, entries, nullptr);
    g_autoptr(GError) error = nullptr;
    g_autofree char *capabilities = nullptr;
    g_autofree char *xml = nullptr;
    if (g_option_context_parse(options, &argc, &argv, &error) &&
        (!capabilities_path ||
         g_file_get_contents(capabilities_path, &capabilities, nullptr, &error))) {
        request.capabilities = capabilities ? capabilities : "";
        request.kvm = request.amd = request.protection != nullptr;
        request.exclusive = exclusive;
        g_autoptr(Topology) host = imagine_host(cpus, nodes);
        g_autoptr(Layout) layout =
            layout_plan(host, &(struct layout_request){policy, request.memory_mib, true});
        request.layout = layout;
        if (!sealed || sealed_example(&request, &error))
            xml = domain_xml(&request, &error);
    }
    if (xml)
        g_print("%s", xml);
    else
        g_printerr("tee: %s\n", error->message);
    return !xml;
}
