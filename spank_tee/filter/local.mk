luadir = $(pkgdatadir)/lua
luamoduledir = $(luadir)/slurm_tee
filterexampledir = $(pkgdatadir)/examples

dist_lua_DATA = spank_tee/filter/slurm_tee.lua
dist_luamodule_DATA = \
	spank_tee/filter/slurm_tee/accounting.lua \
	spank_tee/filter/slurm_tee/directives.lua \
	spank_tee/filter/slurm_tee/dropped.lua \
	spank_tee/filter/slurm_tee/eligibility.lua \
	spank_tee/filter/slurm_tee/forecast.lua \
	spank_tee/filter/slurm_tee/history.lua \
	spank_tee/filter/slurm_tee/job.lua \
	spank_tee/filter/slurm_tee/kinds.lua \
	spank_tee/filter/slurm_tee/messages.lua \
	spank_tee/filter/slurm_tee/needs.lua \
	spank_tee/filter/slurm_tee/placement.lua \
	spank_tee/filter/slurm_tee/policy.lua \
	spank_tee/filter/slurm_tee/record.lua \
	spank_tee/filter/slurm_tee/refusal.lua \
	spank_tee/filter/slurm_tee/resources.lua \
	spank_tee/filter/slurm_tee/submit.lua \
	spank_tee/filter/slurm_tee/update.lua \
	spank_tee/filter/slurm_tee/watch.lua

dist_filterexample_DATA = contrib/examples/tee.conf
nodist_filterexample_DATA = job_submit.lua
CLEANFILES += job_submit.lua
EXTRA_DIST += contrib/examples/job_submit.lua.in

job_submit.lua: contrib/examples/job_submit.lua.in Makefile
	$(AM_V_GEN)$(substitute) $< >$@
