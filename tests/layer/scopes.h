// `with clmap.batch():` for a program in C. It gives the layer what clmap's Python would; see python.c.
#pragma once
#include <dlfcn.h>

#include "check.h"
#include "messages.h"

static _Thread_local long scope;

static long yes(void) { return 1; }
static long scope_of_thread(void) { return scope; }
static int get_variable(void *variable, void *fallback, void **value) {
    *value = &scope;
    return variable != fallback;
}

static inline void act_as_python(const char *layer_path) {
    static void *const interpreter[] = {yes, yes, yes, yes, get_variable, scope_of_thread, yes,
                                        yes, yes, 0,   0};
    void *layer = dlopen(layer_path, RTLD_NOW | RTLD_NOLOAD);
    CHECK(layer);
    ((void (*)(const void *))dlsym(layer, "clmap_attach"))(interpreter);
    ((void (*)(void))dlsym(layer, "clmap_use_scopes"))();
}
