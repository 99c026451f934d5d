sanitizers = -fsanitize=address,undefined -fno-sanitize-recover=all
unit_cflags = $(node_cflags) $(CMOCKA_CFLAGS) $(sanitizers) -DTEST_DATA='"$(srcdir)/tests/c/data"'
EXTRA_DIST += tests/c/data

check_PROGRAMS =
TESTS = $(check_PROGRAMS)

if HAVE_CMOCKA
check_PROGRAMS += test_protocol test_decisions test_layout
# Only compiled here. tests/c/test_fuzz.py links them with clang's libFuzzer.
check_LIBRARIES = libfuzztargets.a
endif

test_protocol_SOURCES = tests/c/test_protocol.c tests/c/unit.h $(channel_sources)
test_protocol_CFLAGS = $(unit_cflags)
test_protocol_LDADD = $(CMOCKA_LIBS) $(GLIB_LIBS)

test_decisions_SOURCES = tests/c/test_decisions.c tests/c/unit.h guest/agent/encryption.c \
	guest/channel/io.c $(shape_sources) $(common_sources)
test_decisions_CFLAGS = $(unit_cflags) $(NUMA_CFLAGS)
test_decisions_LDADD = $(CMOCKA_LIBS) $(GLIB_LIBS) $(NUMA_LIBS)

test_layout_SOURCES = tests/c/test_layout.c tests/c/unit.h guest/channel/io.c $(shape_sources) \
	$(common_sources)
test_layout_CFLAGS = $(test_decisions_CFLAGS)
test_layout_LDADD = $(test_decisions_LDADD)

libfuzztargets_a_SOURCES = tests/c/fuzz_files.c tests/c/fuzz_protocol.c
libfuzztargets_a_CFLAGS = $(node_cflags)

# For tests/mpi/test_meeting.py and benchmarks/nodes.py.
EXTRA_PROGRAMS += meeting
meeting_SOURCES = tests/mpi/meeting.c $(meeting_sources)
meeting_CFLAGS = $(node_cflags) $(MUNGE_CFLAGS)
meeting_LDADD = libcommon.a libchannel.a $(GLIB_LIBS) $(MUNGE_LIBS)
