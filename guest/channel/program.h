/* For the processes that stand in for a task: finding its program, and ending as it did. */
#pragma once

/* The program of that name in PATH, for free(); or nullptr. As slurmstepd looks, not as execvp. */
char *search_path(const char *name);
/* Exits, or dies of the signal, as this wait status says. It leaves no core dump. */
[[noreturn]] void end_with(int status);
