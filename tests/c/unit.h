/* What cmocka needs before it, and what the tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* the product has a function of that name */

#include <glib.h>

#define TEST(name) static void name(void **)
#define assert_contains(text, part) assert_non_null(strstr(text, part))
