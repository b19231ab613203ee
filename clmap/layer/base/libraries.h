// Other libraries in the program's process, each named by an address in it.
#pragma once
#include <stdbool.h>

// It outlasts the program's `dlclose`, as the layer does, which goes on calling it.
void keep_loaded(const void *address);
// Its destructors do not run when the process ends. The exit handlers that it has registered still do.
void skip_destructors(const void *address);
// Whether the name of any of its symbols holds this text.
bool has_symbol_with(const void *address, const char *text);
// Whether this thread is inside `dlopen` or `dlclose`, so that no other can load a library until it returns.
bool holds_linkers_lock(void);
