/* Ports of the node that lead into the guest. libvirt has no element for them on this network. */
#include "sev.h"

#include <libvirt/libvirt-qemu.h>
#include <libvirt/virterror.h>

#include "domain.h"
#include "guest/channel/scope.h"
#include "spank_tee/ports.h"

static bool forward(const struct job *job, virDomain *domain, const char *protocol, unsigned outer,
                    unsigned inner, GError **error)
{
    g_autofree char *address = guest_address(job);
    g_autofree char *command =
        g_strdup_printf("hostfwd_add %s::%u-%s:%u", protocol, outer, address, inner);
    AUTO_FREE char *complaint = nullptr;
    if (virDomainQemuMonitorCommand(domain, command, &complaint,
                                    VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP))
        return fail(error, "can't open port %u: %s", outer, virGetLastErrorMessage());
    return !*complaint || fail(error, "port %u is in use, or can't be forwarded (%s); %s", outer,
                               g_strchomp(complaint),
                               outer == inner ? "name another in --tee-ports"
                                              : "keep tee.conf's ports free of other programs");
}

bool open_ports(const struct job *job, virDomain *domain, GError **error)
{
    const char *list = job_text(job, "options", "tee-ports");
    uint16_t ports[MAX_PORTS];
    int count = *list ? parse_ports(list, ports) : 0;
    if (count < 0)
        return fail(error, "--tee-ports must be " PORTS_EXPECTED);
    if (count > 0 && !job_flag(job, "guest", "network"))
        return fail(error, "--tee-ports can't be used: this site gives guests no network");
    for (int i = 0; i < count && job_number(job, "allocation", "rank") == 0; i++)
        if (!forward(job, domain, "tcp", ports[i], ports[i], error) ||
            !forward(job, domain, "udp", ports[i], ports[i], error))
            return false;
    return !has_peers(job) ||
           forward(job, domain, "udp", job_number(job, "allocation", "port"), MESH_PORT, error);
}
