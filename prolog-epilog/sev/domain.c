#include "domain.h"

#include <inttypes.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <string.h>

#include "shape.h"
#include "template.h"

constexpr int SLABS_PER_MIB = 512;
/* A CPU that starts late would take a second to time its delay loop, which emulation can guess. */
#define ONE_CPU "maxcpus=1 noreplace-smp lpj=10000000"
#define SEV_FEATURE "/domainCapabilities/features/sev[@supported='yes']"

static const struct generation {
    const char *protection;
    const char *available; /* XPath into the capabilities */
    const char *type;
    uint64_t policy_mask, policy; /* the bits that an edited template must keep */
    const char *remedy;
} generations[] = {
    /* Bit 0 forbids debugging, and bit 2 encrypts the registers. */
    {"sev", SEV_FEATURE, "sev", 0x1, 0x1, "turn SEV on in the firmware and in kvm_amd"},
    {"sev-es", SEV_FEATURE "[maxESGuests > 0]", "sev", 0x5, 0x5,
     "give SEV-ES some key slots in the firmware, and turn it on in kvm_amd"},
    /* Bit 18 allows a migration agent, and bit 19 debugging. */
    {"sev-snp", SEV_FEATURE "[../launchSecurity/enum[@name='sectype']/value = 'sev-snp']",
     "sev-snp", 0xc0000, 0, "it needs SNP in the firmware, Linux 6.11, QEMU 9.1 and libvirt 10.5"},
};

static char *query(xmlDoc *document, const char *path)
{
    xmlXPathContext *context = xmlXPathNewContext(document);
    xmlXPathObject *found = xmlXPathEval((const xmlChar *)path, context);
    xmlChar *text = xmlXPathCastToString(found);
    char *result = g_strdup((char *)text);
    xmlFree(text);
    xmlXPathFreeObject(found);
    xmlXPathFreeContext(context);
    return result;
}

static const struct generation *read_capabilities(const struct domain_request *request,
                                                  GHashTable *values, GError **error)
{
    const struct generation *generation = generations;
    while (strcmp(generation->protection, request->protection) != 0) {
        if (++generation == generations + G_N_ELEMENTS(generations)) {
            fail(error, "%s is no generation of SEV", request->protection);
            return nullptr;
        }
    }
    g_autoptr(xmlDoc) host = xmlReadDoc((const xmlChar *)request->capabilities, nullptr, nullptr,
                                        XML_PARSE_NONET | XML_PARSE_NOERROR);
    g_autofree char *available = host ? query(host, generation->available) : nullptr;
    if (!available || !*available) {
        fail(error, "libvirt finds no %s on this node; %s", request->protection,
             generation->remedy);
        return nullptr;
    }
    g_hash_table_insert(values, "cbitpos", query(host, SEV_FEATURE "/cbitpos"));
    g_hash_table_insert(values, "reduced_phys_bits", query(host, SEV_FEATURE "/reducedPhysBits"));
    return generation;
}

static bool add_launch_security(xmlDoc *domain, const struct domain_request *request,
                                GHashTable *values, GError **error)
{
    const struct generation *generation = read_capabilities(request, values, error);
    if (!generation)
        return false;
    g_autofree char *path = g_strdup_printf("%s/%s.xml", request->templates,
                                            request->sealed ? "sealed-snp" : request->protection);
    g_autoptr(xmlDoc) element = template_fill(path, values, error);
    if (!element)
        return false;
    xmlAddChild(xmlDocGetRootElement(domain),
                xmlDocCopyNode(xmlDocGetRootElement(element), domain, 1));

    g_autofree char *type = query(domain, "/domain/launchSecurity/@type");
    g_autofree char *policy = query(domain, "/domain/launchSecurity/policy");
    if (strcmp(type, generation->type) != 0 || !*policy ||
        (g_ascii_strtoull(policy, nullptr, 16) & generation->policy_mask) != generation->policy)
        return fail(error,
                    "%s does not give %s with debugging forbidden; restore its type and policy",
                    path, request->protection);
    return true;
}

static void put_number(GHashTable *values, const char *name, uint64_t number)
{
    g_hash_table_insert(values, (char *)name, g_strdup_printf("%" PRIu64, number));
}

static void put_text(void *name, void *text, void *values)
{
    g_hash_table_insert(values, name, g_strdup(text));
}

static void add_to_list(GString *list, guint index, unsigned number)
{
    g_string_append_printf(list, "%s%u", index ? "," : "", number);
}

static void put_layout(GHashTable *values, const struct layout *layout)
{
    GString *cpus = g_string_new(""), *nodes = g_string_new(""), *cells = g_string_new("");
    for (guint i = 0; i < layout->cpus->len; i++)
        add_to_list(cpus, i, g_array_index(layout->cpus, unsigned, i));
    for (guint i = 0; i < layout->share_count; i++) {
        const struct share *share = &layout->shares[i];
        add_to_list(nodes, i, share->node);
        if (strcmp(layout->policy, "mirror") != 0)
            continue;
        g_string_append_printf(cells, "%u %u-%u %" PRIu64 " ", share->node, share->first_vcpu,
                               share->first_vcpu + share->vcpus - 1, share->memory_mib);
        for (guint other = 0; other < layout->share_count; other++)
            add_to_list(cells, other, share->distance[other]);
        g_string_append_c(cells, '\n');
    }
    g_hash_table_insert(values, "cpus", g_string_free(cpus, FALSE));
    g_hash_table_insert(values, "nodes", g_string_free(nodes, FALSE));
    g_hash_table_insert(values, "cells", g_string_free(cells, FALSE));
    put_number(values, "cpu_count", layout->cpus->len);
    put_number(values, "sockets", layout->sockets);
    put_number(values, "cores", layout->cores);
    put_number(values, "threads", layout->threads);
}

static GHashTable *values_of(const struct domain_request *request)
{
    const char *const texts[][2] = {
        {"name", request->name},
        {"qemu", request->qemu},
        {"image", request->image},
        {"firmware", request->firmware},
        {"channels", request->channels},
        {"scratch", request->scratch ? request->scratch : ""},
        {"kvm", request->kvm ? "yes" : ""},
        {"domain_type", request->kvm ? "kvm" : "qemu"},
        {"cpu_mode", request->kvm ? "host-passthrough" : "maximum"},
        {"one_cpu", request->kvm || request->layout->cpus->len == 1 ? "" : ONE_CPU},
        {"amd_threads", request->kvm && request->amd && request->layout->threads > 1 ? "yes" : ""},
        {"exclusive", request->exclusive ? "yes" : ""},
        {"network", request->network ? GUEST_NETWORK ".0" : ""},
    };
    GHashTable *values = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, g_free);
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_hash_table_insert(values, (char *)texts[i][0], g_strdup(texts[i][1]));
    if (request->sealed)
        g_hash_table_foreach(request->sealed, put_text, values);
    put_layout(values, request->layout);
    struct io_shape io = io_shape(request->memory_mib, request->layout->cpus->len);
    put_number(values, "memory_mib", request->memory_mib);
    put_number(values, "queues", io.queues);
    put_number(values, "bounce_slabs", io.bounce_mib * SLABS_PER_MIB);
    return values;
}

/* The agent would take another first disk for the window, and write over it. */
static bool check_window(xmlDoc *domain, const char *path, GError **error)
{
    g_autofree char *first = query(domain, "/domain/devices/disk[1]/source/@file");
    return g_str_has_suffix(first, "/" WINDOW) ||
           fail(error, "the first disk of %s must be the window; copy it from the shipped template",
                path);
}

char *domain_xml(const struct domain_request *request, GError **error)
{
    g_autoptr(GHashTable) values = values_of(request);
    g_autofree char *path =
        g_build_filename(request->templates, request->sealed ? "sealed.xml" : "guest.xml", nullptr);
    g_autoptr(xmlDoc) domain = template_fill(path, values, error);
    if (!domain || (!request->sealed && !check_window(domain, path, error)) ||
        (request->protection && !add_launch_security(domain, request, values, error)))
        return nullptr;
    xmlChar *text;
    int size;
    xmlDocDumpFormatMemory(domain, &text, &size, 1);
    char *xml = g_strdup((char *)text);
    xmlFree(text);
    return xml;
}
