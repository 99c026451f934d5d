# For the kprobe check in tests/harness/host_checks.py.
noinst_PROGRAMS = count_calls
count_calls_SOURCES = tests/collect/count_calls.c prolog-epilog/collect/counter.c \
	prolog-epilog/collect/epc.c prolog-epilog/collect/figures.c
count_calls_CFLAGS = $(node_cflags)
count_calls_LDADD = $(GLIB_LIBS)

if HAVE_CMOCKA
check_PROGRAMS += test_collect
endif
test_collect_SOURCES = tests/collect/test_collect.c tests/c/unit.h $(collect_sources) \
	guest/channel/io.c $(common_sources)
test_collect_CFLAGS = $(unit_cflags) $(JSON_GLIB_CFLAGS) $(NUMA_CFLAGS)
test_collect_LDADD = $(CMOCKA_LIBS) $(collect_libs)
