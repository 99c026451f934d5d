# The package goes to a private folder, so that it works with whichever Python has its libraries.
packagedir = $(pkglibdir)/python/slurm_tee

bin_SCRIPTS = stee
CLEANFILES += stee
EXTRA_DIST += predictor/pyproject.toml predictor/slurm_tee predictor/stee.in

stee: predictor/stee.in Makefile
	$(AM_V_GEN)$(substitute) $< >$@

install-data-local:
	rm -rf '$(DESTDIR)$(packagedir)'
	cd $(srcdir)/predictor/slurm_tee && find . -name __pycache__ -prune -o -type f -print0 | \
		xargs -0 -I{} install -D -m 644 {} '$(DESTDIR)$(packagedir)/{}'
	$(PYTHON) -m compileall -q -d '$(packagedir)' '$(DESTDIR)$(packagedir)'

uninstall-local:
	rm -rf '$(DESTDIR)$(packagedir)'
