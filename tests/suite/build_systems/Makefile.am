# automake has a target called check, so the program gets that name afterwards.
noinst_PROGRAMS = checker tool
checker_SOURCES = check.c calc.c
tool_SOURCES = tool.c warns.c
AM_CPPFLAGS = -Iinclude
