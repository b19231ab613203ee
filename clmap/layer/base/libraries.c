#include "base/libraries.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct link_map *library_at(const void *address) {
    Dl_info owner;
    struct link_map *library;
    return dladdr1(address, &owner, (void **)&library, RTLD_DL_LINKMAP) ? library : NULL;
}

static ElfW(Dyn) * dynamic_entry(const struct link_map *library, long tag) {
    for (ElfW(Dyn) *entry = library ? library->l_ld : NULL; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry;
    return NULL;
}

void keep_loaded(const void *address) {
    const struct link_map *library = library_at(address);
    if (library && !dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
}

// The dynamic linker reads the size of their list from here when it comes to run them.
void skip_destructors(const void *address) {
    ElfW(Dyn) *size = dynamic_entry(library_at(address), DT_FINI_ARRAYSZ);
    size_t into_page = (uintptr_t)size % getpagesize();
    if (size && !mprotect((char *)size - into_page, into_page + sizeof *size, PROT_READ | PROT_WRITE))
        size->d_un.d_val = 0;
}

bool has_symbol_with(const void *address, const char *text) {
    const struct link_map *library = library_at(address);
    const ElfW(Dyn) *names = dynamic_entry(library, DT_STRTAB), *size = dynamic_entry(library, DT_STRSZ);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ELF gives addresses as numbers.
    const void *start = names ? (const void *)names->d_un.d_ptr : NULL;
    return size && (uintptr_t)start > library->l_addr && memmem(start, size->d_un.d_val, text, strlen(text));
}

static const char *linkers_state;
static size_t linkers_state_size;

// Looking it up later could wait for another thread's `dlopen`.
__attribute__((constructor)) static void find_linkers_state(void) {
    Dl_info unused;
    const ElfW(Sym) *symbol = NULL;
    linkers_state = dlsym(RTLD_DEFAULT, "_rtld_global");
    if (linkers_state && dladdr1(linkers_state, &unused, (void **)&symbol, RTLD_DL_SYMENT) && symbol)
        linkers_state_size = symbol->st_size;
    dlerror();
}

// glibc has no call for this. Where its locks lie changes between releases, but they are plain mutexes.
__attribute__((no_sanitize("thread"))) static bool has_lock_of(long thread) {
    for (size_t at = 0; at + sizeof(pthread_mutex_t) <= linkers_state_size; at += sizeof(void *)) {
        const volatile pthread_mutex_t *mutex = (const void *)(linkers_state + at);
        if (mutex->__data.__owner == thread && mutex->__data.__kind == PTHREAD_MUTEX_RECURSIVE &&
            mutex->__data.__lock && mutex->__data.__count)
            return true;
    }
    return false;
}

bool holds_linkers_lock(void) { return has_lock_of(syscall(SYS_gettid)); }
