/* Facts about the machine whose file tree begins at `root`. */
#pragma once

bool host_has_cpu_flag(const char *root, const char *flag);
bool host_has_cpu_bug(const char *root, const char *bug);
