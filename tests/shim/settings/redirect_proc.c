/* Makes fopen read /proc/self/cgroup and /proc/self/mountinfo from the directory $FAKE_PROC. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

FILE *fopen(const char *path, const char *mode)
{
    FILE *(*original_fopen)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen");
    char redirected_path[4096];
    if (strcmp(path, "/proc/self/cgroup") && strcmp(path, "/proc/self/mountinfo"))
        return original_fopen(path, mode);
    snprintf(redirected_path, sizeof redirected_path, "%s%s", getenv("FAKE_PROC"), strrchr(path, '/'));
    return original_fopen(redirected_path, mode);
}
