sealing_packagedir = $(pkglibdir)/python/slurm_tee_seal

bin_SCRIPTS += stee-seal
pkglibexec_SCRIPTS += carrier
CLEANFILES += stee-seal carrier
EXTRA_DIST += sealing/build-firmware sealing/carrier.in sealing/pyproject.toml sealing/slurm_tee_seal sealing/stee-seal.in

stee-seal: sealing/stee-seal.in Makefile
	$(AM_V_GEN)$(substitute) $< >$@
carrier: sealing/carrier.in Makefile
	$(AM_V_GEN)$(substitute) $< >$@

install-data-local: install-sealing
uninstall-local: uninstall-sealing

install-sealing:
	rm -rf '$(DESTDIR)$(sealing_packagedir)'
	cd $(srcdir)/sealing/slurm_tee_seal && find . -name '*.py' -print0 | \
		xargs -0 -I{} install -D -m 644 {} '$(DESTDIR)$(sealing_packagedir)/{}'
	$(PYTHON) -m compileall -q -d '$(sealing_packagedir)' '$(DESTDIR)$(sealing_packagedir)'

uninstall-sealing:
	rm -rf '$(DESTDIR)$(sealing_packagedir)'

# `stee image sealed` compiles the guest's program, with flags of its own, so that an owner gets
# the same bytes. `make check` builds it only for the compiler's warnings.
sealed_sources = guest/sealed/broker.c guest/sealed/disks.c guest/sealed/evidence.c \
	guest/sealed/https.c guest/sealed/inputs.c guest/sealed/jail.c guest/sealed/job.c \
	guest/sealed/machine.c guest/sealed/main.c guest/sealed/manifest.c guest/sealed/port.c \
	guest/sealed/network.c guest/sealed/watch.c \
	guest/sealed/port.h guest/sealed/results.c guest/sealed/stage.h guest/sealed/tools.c
sealed_sourcedir = $(pkgdatadir)/source
nobase_dist_sealed_source_DATA = $(sealed_sources) $(system_sources) guest/channel/protocol.h \
	guest/channel/io.c guest/channel/io.h guest/channel/scope.h

if HAVE_JOSE
check_LTLIBRARIES = libsealed.la
libsealed_la_SOURCES = $(sealed_sources) tests/sealing/machine.c
endif

node_SOURCES += prolog-epilog/sealed/admission.c prolog-epilog/sealed/sealed.h
supervisor_SOURCES += prolog-epilog/sealed/launch.c prolog-epilog/sealed/launch.h \
	prolog-epilog/sealed/port.c
dist_templates_DATA += libvirt-templates/sealed.xml libvirt-templates/sealed-snp.xml
