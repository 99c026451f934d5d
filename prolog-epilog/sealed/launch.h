/*
 * How an SEV job's supervisor launches a sealed guest. The carrier calls twice on the job's socket:
 * first the hypervisor part, with the manifest's digest and the disks, and gets the domain's XML;
 * then the port's part, which hands over the guest's port once the guest speaks.
 */
#pragma once

#include <libvirt/libvirt.h>

#include "guest/sealed/port.h"
#include "prolog-epilog/sev/domain.h"
#include "prolog-epilog/supervisor/supervisor.h"
#include "sealed.h"

/* Waits for the carrier, and turns the request for an ordinary guest into one for its bundle. */
bool sealed_request(const struct job *job, struct domain_request *request, GError **error);
/* The same for a made-up bundle, and the system image in `request`. */
bool sealed_example(struct domain_request *request, GError **error);
/* Starts the domain, paused, on the carrier's disks. nullptr leaves the cause with libvirt. */
virDomain *sealed_create(virConnect *connection, const char *xml);

/* Its descriptors are the port's listening socket, and the job's. */
part_body run_sealed_port;
