pkglib_LTLIBRARIES = spank_tee.la
spank_tee_la_SOURCES = spank_tee/dispatch.c spank_tee/helper.c spank_tee/options.c \
	spank_tee/plugin.h spank_tee/ports.h spank_tee/prefix.c spank_tee/step.c spank_tee/submit.c \
	spank_tee/telemetry.c
# Slurm fixes the signatures of its hooks.
spank_tee_la_CFLAGS = $(AM_CFLAGS) -Wno-unused-parameter
spank_tee_la_LDFLAGS = -module -avoid-version -shared \
	-export-symbols-regex '^(slurm_spank_|plugin_|spank_plugin_version)'
