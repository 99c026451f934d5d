/* Whether the guest's kernel says that it runs under a protection. */
#pragma once

bool encryption_active(const char *kernel_log, const char *protection);
