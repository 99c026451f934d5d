keeper_sources = prolog-epilog/sgx/container.h prolog-epilog/sgx/engines.c \
	prolog-epilog/sgx/namespaces.c prolog-epilog/sgx/image.c prolog-epilog/sgx/keeper.c \
	prolog-epilog/sgx/keeper.h prolog-epilog/sgx/podman.c prolog-epilog/sgx/start.c
epc_sources = prolog-epilog/sgx/epc.c prolog-epilog/sgx/epc.h

node_SOURCES += $(epc_sources) prolog-epilog/sgx/admission.c prolog-epilog/sgx/admission.h
supervisor_SOURCES += $(epc_sources) $(keeper_sources) prolog-epilog/sgx/sgx.c

# Apart from the supervisor, so that a guest need not load libvirt.
pkglibexec_PROGRAMS += keeper
keeper_SOURCES = $(keeper_sources) prolog-epilog/sgx/in_guest.c $(shape_sources)
keeper_CFLAGS = $(node_cflags) $(NUMA_CFLAGS)
keeper_LDADD = libcommon.a libchannel.a $(GLIB_LIBS) $(NUMA_LIBS)

pkglibexec_PROGRAMS += enter
enter_SOURCES = prolog-epilog/sgx/enter/enclaves.c prolog-epilog/sgx/enter/enter.h \
	prolog-epilog/sgx/enter/environment.c prolog-epilog/sgx/enter/escort.c \
	prolog-epilog/sgx/enter/guest.c prolog-epilog/sgx/enter/holder.c \
	prolog-epilog/sgx/enter/main.c prolog-epilog/sgx/namespaces.c
enter_LDADD = libchannel.a
enter_LDFLAGS = -all-static
