/* Errors are GErrors whose text is fit to show to the job's user. Each of these returns false. */
#pragma once

#include <glib.h>

[[gnu::format(printf, 2, 3)]] bool fail(GError **error, const char *format, ...);
/* Adds a colon and errno's text. */
[[gnu::format(printf, 2, 3)]] bool fail_errno(GError **error, const char *format, ...);
