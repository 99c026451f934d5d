channel_sources = guest/channel/environment.h guest/channel/io.c guest/channel/io.h \
	guest/channel/protocol.c guest/channel/protocol.h guest/channel/relay.c guest/channel/relay.h \
	guest/channel/router.c guest/channel/router.h guest/channel/runner.c guest/channel/runner.h \
	guest/channel/program.c guest/channel/program.h guest/channel/release.h guest/channel/scope.h
# What both the agent and a sealed guest's program ask of their kernel.
system_sources = guest/system/addresses.h guest/system/interface.c guest/system/interface.h \
	guest/system/mapper.c guest/system/mapper.h guest/system/mesh.c guest/system/mesh.h \
	guest/system/modules.c guest/system/modules.h
noinst_LIBRARIES = libchannel.a
libchannel_a_SOURCES = $(channel_sources)

pkglibexec_PROGRAMS = agent
agent_SOURCES = guest/agent/agent.h guest/agent/cgroups.c guest/agent/command.c \
	guest/agent/devices.c guest/agent/encryption.c \
	guest/agent/encryption.h guest/agent/forward.c guest/agent/main.c \
	guest/agent/network.c guest/agent/process.c guest/agent/root.c \
	guest/agent/scratch.c guest/agent/system.c guest/agent/tasks.c guest/agent/tmp.c \
	guest/agent/usage.c guest/agent/window.c $(system_sources)
agent_LDADD = libchannel.a
agent_LDFLAGS = -all-static -pthread
