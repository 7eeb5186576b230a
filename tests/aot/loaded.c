/* Loads and unloads a library again and again. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static long status(const char *format) {
    char line[256];
    long number = -1;
    FILE *file = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, file)) sscanf(line, format, &number);
    fclose(file);
    return number;
}

static int call(void *library, const char *name) { return ((int (*)(int))dlsym(library, name))(1); }

static int is_loaded(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_NOLOAD);
    return library && !dlclose(library);
}

int main(int count, char **arguments) {
    const char *path = arguments[count - 1];
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int round = 0; round < 3; round++) {
        void *library = dlopen(path, RTLD_NOW);
        int total = call(library, "counter_add");
        call(library, "counter_churn");
        int result = call(library, "counter_shutdown");
        dlclose(library);
        int is_small = status("VmSize: %ld") < 4 << 20;
        printf("%d %d %d %ld %d\n", total, result, is_loaded(path), status("Threads: %ld"), is_small);
    }

    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(const char *))dlsym(library, "counter_greet"))("C");
    call(library, "counter_shutdown");
    dlclose(library);
    raise(SIGCONT); /* `Console` listens for this. */

    library = dlopen(path, RTLD_NOW);
    call(library, "counter_churn");
    dlclose(library); /* With no shutdown, and so with its threads running. */
    usleep(20000);
    printf("%d\n", is_loaded(path));
    return 0;
}
