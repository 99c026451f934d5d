AC_INIT([slurm-tee], [0.1.0])
AC_CONFIG_SRCDIR([configure.ac])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
CC="$CC -std=gnu23"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[constexpr void *nothing = nullptr;]])], [],
  [AC_MSG_ERROR([slurm-tee is written in C23; name GCC 14 or later in CC])])
AM_PROG_AR
LT_INIT([disable-static])
AM_PATH_PYTHON([3.12])

AC_ARG_WITH([slurm],
  [AS_HELP_STRING([--with-slurm=PREFIX], [where Slurm is installed @<:@/usr@:>@])],
  [slurm_prefix=$withval], [slurm_prefix=/usr])
AS_IF([test -r "$slurm_prefix/include/slurm/spank.h"], [],
  [AC_MSG_ERROR([$slurm_prefix/include/slurm/spank.h is missing; install Slurm's headers, or name their prefix with --with-slurm])])
AC_SUBST([SLURM_PREFIX], [$slurm_prefix])

PKG_CHECK_MODULES([GLIB], [glib-2.0 >= 2.68])
PKG_CHECK_MODULES([JSON_GLIB], [json-glib-1.0])
PKG_CHECK_MODULES([LIBVIRT], [libvirt >= 9.0 libvirt-qemu])
PKG_CHECK_MODULES([LIBXML], [libxml-2.0])
PKG_CHECK_MODULES([MUNGE], [munge])
PKG_CHECK_MODULES([NUMA], [numa])
PKG_CHECK_EXISTS([jose libssl], [have_jose=yes], [have_jose=no])
AM_CONDITIONAL([HAVE_JOSE], [test "$have_jose" = yes])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_PATH_PROG([MD2MAN], [go-md2man])
AS_IF([test -z "$MD2MAN"], [AC_MSG_WARN([go-md2man is missing, so there will be no man pages])])
AM_CONDITIONAL([HAVE_MD2MAN], [test -n "$MD2MAN"])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
