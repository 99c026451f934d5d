channel_sources = guest/channel/environment.h guest/channel/io.c guest/channel/io.h \
	guest/channel/protocol.c guest/channel/protocol.h guest/channel/relay.c guest/channel/relay.h \
	guest/channel/router.c guest/channel/router.h guest/channel/runner.c guest/channel/runner.h \
	guest/channel/interface.c guest/channel/interface.h guest/channel/modules.c \
	guest/channel/modules.h guest/channel/program.c guest/channel/program.h \
	guest/channel/release.h guest/channel/scope.h
noinst_LIBRARIES = libchannel.a
libchannel_a_SOURCES = $(channel_sources)

pkglibexec_PROGRAMS = agent
agent_SOURCES = guest/agent/agent.h guest/agent/cgroups.c guest/agent/command.c \
	guest/agent/crypt.c guest/agent/crypt.h guest/agent/devices.c guest/agent/encryption.c \
	guest/agent/encryption.h guest/agent/forward.c guest/agent/main.c guest/agent/mesh.c \
	guest/agent/mesh.h guest/agent/network.c guest/agent/process.c guest/agent/root.c \
	guest/agent/scratch.c guest/agent/system.c guest/agent/tasks.c guest/agent/tmp.c \
	guest/agent/usage.c guest/agent/window.c
agent_LDADD = libchannel.a
agent_LDFLAGS = -all-static -pthread
