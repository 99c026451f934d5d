node_cflags = $(AM_CFLAGS) $(GLIB_CFLAGS)

common_sources = prolog-epilog/common/backend.c prolog-epilog/common/backend.h \
	prolog-epilog/common/cgroup.c prolog-epilog/common/cgroup.h prolog-epilog/common/error.c \
	prolog-epilog/common/error.h prolog-epilog/common/host.c prolog-epilog/common/host.h \
	prolog-epilog/common/job.c prolog-epilog/common/job.h prolog-epilog/common/job_files.h \
	prolog-epilog/common/slurm.c prolog-epilog/common/slurm.h
noinst_LIBRARIES += libcommon.a
libcommon_a_SOURCES = $(common_sources)
libcommon_a_CFLAGS = $(node_cflags)

pkglibexec_PROGRAMS += node
node_SOURCES = prolog-epilog/node/admit.c prolog-epilog/node/epilog.c prolog-epilog/node/main.c \
	prolog-epilog/node/node.h prolog-epilog/node/prolog.c prolog-epilog/node/start.c
node_CFLAGS = $(node_cflags)
node_LDADD = libcommon.a libchannel.a $(GLIB_LIBS)

files_sources = prolog-epilog/files/attributes.c prolog-epilog/files/caching.c \
	prolog-epilog/files/content.c prolog-epilog/files/dispatch.c prolog-epilog/files/files.h \
	prolog-epilog/files/locks.c prolog-epilog/files/names.c prolog-epilog/files/nodes.c \
	prolog-epilog/files/server.c

shape_sources = prolog-epilog/sev/layout.c prolog-epilog/sev/layout.h prolog-epilog/sev/shape.c \
	prolog-epilog/sev/shape.h prolog-epilog/sev/topology.c prolog-epilog/sev/topology.h
meeting_sources = prolog-epilog/meeting/hub.c prolog-epilog/meeting/meeting.h \
	prolog-epilog/meeting/member.c prolog-epilog/meeting/message.c

pkglibexec_PROGRAMS += supervisor
supervisor_SOURCES = $(files_sources) $(meeting_sources) $(shape_sources) \
	prolog-epilog/supervisor/main.c prolog-epilog/supervisor/parts.c \
	prolog-epilog/supervisor/supervisor.h prolog-epilog/supervisor/watch.c \
	prolog-epilog/sev/allocation.c prolog-epilog/sev/commands.c prolog-epilog/sev/domain.c \
	prolog-epilog/sev/domain.h prolog-epilog/sev/files.c prolog-epilog/sev/hypervisor.c \
	prolog-epilog/sev/isolation.c prolog-epilog/sev/peers.c prolog-epilog/sev/ports.c prolog-epilog/sev/print.c \
	prolog-epilog/sev/setup.c prolog-epilog/sev/sev.c prolog-epilog/sev/sev.h \
	prolog-epilog/sev/tasks.c prolog-epilog/sev/template.c prolog-epilog/sev/template.h
supervisor_CFLAGS = $(node_cflags) $(LIBVIRT_CFLAGS) $(LIBXML_CFLAGS) $(MUNGE_CFLAGS) $(NUMA_CFLAGS)
supervisor_LDADD = libcommon.a libchannel.a $(GLIB_LIBS) $(LIBVIRT_LIBS) $(LIBXML_LIBS) \
	$(MUNGE_LIBS) $(NUMA_LIBS)

# Static, so that the job's LD_PRELOAD and LD_LIBRARY_PATH load nothing on the host.
pkglibexec_PROGRAMS += relay
relay_SOURCES = prolog-epilog/relay.c
relay_LDADD = libchannel.a
relay_LDFLAGS = -all-static -pthread

pkglibexec_SCRIPTS = prolog-guard
CLEANFILES += prolog-guard
EXTRA_DIST += prolog-epilog/prolog-guard.in
prolog-guard: prolog-epilog/prolog-guard.in Makefile
	$(AM_V_GEN)$(substitute) $< >$@

templatesdir = $(pkgdatadir)/templates
dist_templates_DATA = libvirt-templates/guest.xml libvirt-templates/sev.xml \
	libvirt-templates/sev-es.xml libvirt-templates/sev-snp.xml
