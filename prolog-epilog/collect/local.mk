collect_sources = prolog-epilog/collect/conclude.c prolog-epilog/collect/conclude.h \
	prolog-epilog/collect/counter.c prolog-epilog/collect/counter.h prolog-epilog/collect/epc.c \
	prolog-epilog/collect/epc.h prolog-epilog/collect/figures.c prolog-epilog/collect/figures.h \
	prolog-epilog/collect/kinds.c prolog-epilog/collect/kinds.h prolog-epilog/collect/kvm.c \
	prolog-epilog/collect/kvm.h prolog-epilog/collect/observation.c \
	prolog-epilog/collect/observation.h prolog-epilog/collect/placement.c \
	prolog-epilog/collect/placement.h prolog-epilog/collect/profiler.c \
	prolog-epilog/collect/profiler.h prolog-epilog/collect/spool.c prolog-epilog/collect/spool.h \
	prolog-epilog/collect/usage.c prolog-epilog/collect/usage.h $(shape_sources) \
	$(tally_sources)
transfers_sources = prolog-epilog/collect/transfers.c prolog-epilog/collect/transfers.h
tally_sources = prolog-epilog/collect/tally.c prolog-epilog/collect/tally.h $(transfers_sources)
collect_cflags = $(node_cflags) $(JSON_GLIB_CFLAGS) $(NUMA_CFLAGS)
collect_libs = $(GLIB_LIBS) $(JSON_GLIB_LIBS) $(NUMA_LIBS)

pkglibexec_PROGRAMS += collect
collect_SOURCES = $(collect_sources) prolog-epilog/collect/collect.h \
	prolog-epilog/collect/finish.c prolog-epilog/collect/main.c prolog-epilog/collect/watch.c
collect_CFLAGS = $(collect_cflags)
collect_LDADD = libcommon.a libchannel.a $(collect_libs)

node_SOURCES += prolog-epilog/collect/hooks.c prolog-epilog/collect/hooks.h \
	prolog-epilog/collect/kinds.c
spank_tee_la_SOURCES += $(tally_sources)
agent_SOURCES += $(transfers_sources)
