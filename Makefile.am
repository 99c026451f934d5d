ACLOCAL_AMFLAGS = -I m4

teeconfdir = $(sysconfdir)/slurm-tee
teerundir = $(runstatedir)/slurm-tee
teestatedir = $(localstatedir)/lib/slurm-tee

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -isystem $(SLURM_PREFIX)/include \
	-DTEE_CONFDIR='"$(teeconfdir)"' -DTEE_RUNDIR='"$(teerundir)"' -DTEE_STATEDIR='"$(teestatedir)"' \
	-DTEE_BINDIR='"$(bindir)"' -DTEE_LIBDIR='"$(pkglibdir)"' -DTEE_DATADIR='"$(pkgdatadir)"' \
	-DTEE_LIBEXECDIR='"$(pkglibexecdir)"' -DSLURM_BINDIR='"$(SLURM_PREFIX)/bin"'
AM_CFLAGS = -Wall -Wextra -Wshadow -Wformat=2 -fstack-protector-strong

# Fills the install paths into a file that is not C.
substitute = sed -e 's|@teeconfdir[@]|$(teeconfdir)|g' -e 's|@teerundir[@]|$(teerundir)|g' \
	-e 's|@teestatedir[@]|$(teestatedir)|g' -e 's|@pkglibdir[@]|$(pkglibdir)|g' \
	-e 's|@pkglibexecdir[@]|$(pkglibexecdir)|g' -e 's|@pkgdatadir[@]|$(pkgdatadir)|g' \
	-e 's|@bindir[@]|$(bindir)|g' -e 's|@SLURM_PREFIX[@]|$(SLURM_PREFIX)|g' \
	-e 's|@PYTHON[@]|$(PYTHON)|g' -e 's|@VERSION[@]|$(VERSION)|g'

ARFLAGS = cr
CLEANFILES = $(EXTRA_PROGRAMS)
EXTRA_PROGRAMS =
EXTRA_DIST = LICENSE

include predictor/local.mk
include spank_tee/filter/local.mk
include spank_tee/local.mk
include guest/local.mk
include prolog-epilog/local.mk
include prolog-epilog/collect/local.mk
include sealing/local.mk
include prolog-epilog/sgx/local.mk
include contrib/packaging/local.mk
include tests/c/local.mk
include tests/collect/local.mk

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +
