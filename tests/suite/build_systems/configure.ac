AC_INIT([calc], m4_esyscmd_s([git describe --tags --dirty]))
AM_INIT_AUTOMAKE([foreign])
AC_PROG_CC
AC_DEFINE([BONUS], m4_esyscmd_s([cat read.h]))
AC_OUTPUT([Makefile])
