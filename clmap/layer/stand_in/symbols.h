// A loaded library's or program's own image: the functions that it exports and imports, and its text.
#pragma once
#include <link.h>
#include <stdbool.h>

typedef const struct dl_phdr_info image;
// Gives the address that a function is to have from now on, which may be its present one.
typedef void *(*redirection)(const char *name, void *function, void *data);

// NULL if it exports no function of that name.
void *image_function(image *library, const char *name);
bool image_imports(image *library, const char *name);
// It looks no further than a loader is long.
bool image_mentions(image *library, const char *text);

// The rest return false where the system refuses to make a page writable.

// Changes the library's table of symbols in this process, so it holds for every later way of binding to one.
// It changes all or none.
bool image_redirect(image *library, redirection redirect, void *data);
// Changes the addresses that the dynamic linker has already given it, for names that start with `cl`.
bool image_rebind(image *user, redirection redirect, void *data);
// Binds its calls of such names to its own functions, as `-Bsymbolic-functions` would have.
bool image_bind_own_calls(image *library);
