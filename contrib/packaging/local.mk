EXTRA_DIST += contrib/completion contrib/monitoring contrib/packaging contrib/systemd docs

pkglibexec_SCRIPTS += health-check
CLEANFILES += health-check
health-check: contrib/packaging/health-check.in Makefile
	$(AM_V_GEN)$(substitute) $< >$@

completiondir = $(datadir)/bash-completion/completions
completion_DATA = contrib/completion/stee

unitdir = $(prefix)/lib/systemd/system
sysusers_file = $(prefix)/lib/sysusers.d/slurm-tee.conf

install-data-hook:
	install -D -m 644 -t '$(DESTDIR)$(unitdir)' $(srcdir)/contrib/systemd/*.service
	install -D -m 644 $(srcdir)/contrib/systemd/slurm-tee.sysusers '$(DESTDIR)$(sysusers_file)'
	install -D -m 644 -t '$(DESTDIR)$(docdir)/docs' $(srcdir)/docs/*.md
	install -D -m 644 -t '$(DESTDIR)$(pkgdatadir)/monitoring' $(srcdir)/contrib/monitoring/*

uninstall-hook:
	rm -f '$(DESTDIR)$(unitdir)'/stee-*.service '$(DESTDIR)$(sysusers_file)'
	rm -rf '$(DESTDIR)$(docdir)' '$(DESTDIR)$(pkgdatadir)/monitoring'

if HAVE_MD2MAN
manual_pages = stee.1 tee.conf.5 slurm-tee.7
nodist_man_MANS = $(manual_pages)
CLEANFILES += $(manual_pages)
$(manual_pages): contrib/packaging/manual.py docs/configuration.md spank_tee/options.c \
		predictor/slurm_tee/commands
	$(AM_V_GEN)PYTHONPATH=$(srcdir)/predictor $(PYTHON) -B $(srcdir)/contrib/packaging/manual.py $@ \
		>$@.md && $(MD2MAN) -in $@.md -out $@ && rm $@.md
endif

# For the packages to run before they replace any file.
noinst_SCRIPTS = before-upgrade
CLEANFILES += before-upgrade
before-upgrade: contrib/packaging/before-upgrade.in guest/channel/protocol.h
	$(AM_V_GEN)protocol=$$(sed -n 's/^#define PROTOCOL_VERSION //p' $(srcdir)/guest/channel/protocol.h) \
		&& sed "s/@PROTOCOL[@]/$$protocol/" $< >$@
