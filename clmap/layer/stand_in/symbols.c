#include "stand_in/symbols.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/forwarding.h"

enum { LARGEST_LOADER_BYTES = 4 << 20 };

#if __ELF_NATIVE_CLASS == 64
#define SYMBOL_OF ELF64_R_SYM
#else
#define SYMBOL_OF ELF32_R_SYM
#endif

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers.
static void *at(image *library, uintptr_t offset) { return (void *)(library->dlpi_addr + offset); }

// The first of its type that holds `address`, or for NULL, any address.
static const ElfW(Phdr) * segment_of(image *library, uint32_t type, const void *address) {
    for (const ElfW(Phdr) *one = library->dlpi_phdr; one < library->dlpi_phdr + library->dlpi_phnum; one++)
        if (one->p_type == type &&
            (!address || (uintptr_t)address - library->dlpi_addr - one->p_vaddr < one->p_memsz))
            return one;
    return NULL;
}

static uintptr_t dynamic_number(image *library, intptr_t tag) {
    const ElfW(Phdr) *segment = segment_of(library, PT_DYNAMIC, NULL);
    for (const ElfW(Dyn) *entry = segment ? at(library, segment->p_vaddr) : NULL;
         entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// The dynamic linker has made some of these absolute.
static void *dynamic(image *library, intptr_t tag) {
    uintptr_t place = dynamic_number(library, tag);
    return !place || segment_of(library, PT_LOAD, (void *)place) ? (void *)place : at(library, place);
}
// NOLINTEND(performance-no-int-to-ptr)

// Only the tables for looking symbols up tell how many there are.
static size_t symbol_count(image *library) {
    const uint32_t *old = dynamic(library, DT_HASH), *gnu = dynamic(library, DT_GNU_HASH);
    if (old || !gnu)
        return old ? old[1] : 0;
    const uint32_t *buckets = gnu + 4 + gnu[2] * (sizeof(ElfW(Addr)) / sizeof *gnu),
                   *chains = buckets + gnu[0];
    uint32_t last = 0;
    for (uint32_t bucket = 0; bucket < gnu[0]; bucket++)
        last = buckets[bucket] > last ? buckets[bucket] : last;
    while (last >= gnu[1] && !(chains[last - gnu[1]] & 1))
        last++;
    return last + 1;
}

static bool is_function(const ElfW(Sym) * symbol) {
    return symbol->st_shndx != SHN_UNDEF && ELF32_ST_TYPE(symbol->st_info) == STT_FUNC;
}

static const ElfW(Sym) * symbol_named(image *library, const char *name) {
    const ElfW(Sym) *symbols = dynamic(library, DT_SYMTAB);
    const char *names = dynamic(library, DT_STRTAB);
    for (size_t number = symbol_count(library); number--;)
        if (!strcmp(names + symbols[number].st_name, name))
            return &symbols[number];
    return NULL;
}

void *image_function(image *library, const char *name) {
    const ElfW(Sym) *symbol = symbol_named(library, name);
    return symbol && is_function(symbol) ? at(library, symbol->st_value) : NULL;
}

bool image_imports(image *library, const char *name) {
    const ElfW(Sym) *symbol = symbol_named(library, name);
    return symbol && symbol->st_shndx == SHN_UNDEF;
}

bool image_mentions(image *library, const char *text) {
    for (const ElfW(Phdr) *one = library->dlpi_phdr; one < library->dlpi_phdr + library->dlpi_phnum; one++)
        if (one->p_type == PT_LOAD && one->p_flags & PF_R &&
            one->p_vaddr + one->p_filesz < LARGEST_LOADER_BYTES &&
            memmem(at(library, one->p_vaddr), one->p_filesz, text, strlen(text)))
            return true;
    return false;
}

// Gives pages the rights that the dynamic linker left them with, and `more`. They keep those meanwhile, since
// a system that refuses this might not give them back.
static bool protect(image *library, void *first, size_t size, int more) {
    uintptr_t page = getpagesize();
    char *start = (char *)first - (uintptr_t)first % page;
    const ElfW(Phdr) *segment = segment_of(library, PT_LOAD, first);
    if (!segment)
        return false;
    // Of the part that is read-only after relocation, a last page that is not full stays writable.
    bool is_writable = segment->p_flags & PF_W && !segment_of(library, PT_GNU_RELRO, start + page - 1);
    int rights = PROT_READ | (is_writable ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    return !mprotect(start, (char *)first + size - start, rights | more);
}

bool image_redirect(image *library, redirection redirect, void *data) {
    ElfW(Sym) *symbols = dynamic(library, DT_SYMTAB);
    const char *names = dynamic(library, DT_STRTAB);
    size_t count = symbol_count(library);
    if (!protect(library, symbols, count * sizeof *symbols, PROT_WRITE))
        return false;
    for (ElfW(Sym) *symbol = symbols; symbol < symbols + count; symbol++)
        if (is_function(symbol))
            symbol->st_value =
                (uintptr_t)redirect(names + symbol->st_name, at(library, symbol->st_value), data) -
                library->dlpi_addr;
    protect(library, symbols, count * sizeof *symbols, 0);
    return true;
}

typedef void *(*binder)(image *user, const ElfW(Sym) * symbol, const char *name, void *bound, void *data);

// Both kinds of relocation start as `Rel` does.
static bool bind_table(image *user, intptr_t table, intptr_t size, bool has_addends, binder bind,
                       void *data) {
    const ElfW(Sym) *symbols = dynamic(user, DT_SYMTAB);
    const char *names = dynamic(user, DT_STRTAB), *first = dynamic(user, table);
    size_t bytes = dynamic_number(user, size), stride = has_addends ? sizeof(ElfW(Rela)) : sizeof(ElfW(Rel));
    for (size_t offset = 0; first && offset < bytes; offset += stride) {
        const ElfW(Rel) *relocation = (const void *)(first + offset);
        const ElfW(Sym) *symbol = &symbols[SYMBOL_OF(relocation->r_info)];
        if (!starts_with(names + symbol->st_name, "cl") || ELF32_ST_TYPE(symbol->st_info) == STT_OBJECT)
            continue;
        void *place = at(user, relocation->r_offset), *bound;
        // A packed structure may hold it.
        memcpy(&bound, place, sizeof bound);
        void *wanted = bind(user, symbol, names + symbol->st_name, bound, data);
        if (wanted == bound)
            continue;
        if (!protect(user, place, sizeof wanted, PROT_WRITE))
            return false;
        memcpy(place, &wanted, sizeof wanted);
        protect(user, place, sizeof wanted, 0);
    }
    return true;
}

static bool bind_calls(image *user, binder bind, void *data) {
    return bind_table(user, DT_JMPREL, DT_PLTRELSZ, dynamic_number(user, DT_PLTREL) == DT_RELA, bind, data);
}

struct rebinding {
    redirection redirect;
    void *data;
};

static void *rebound(image *user, const ElfW(Sym) * symbol, const char *name, void *bound, void *data) {
    (void)user, (void)symbol;
    const struct rebinding *rebinding = data;
    return rebinding->redirect(name, bound, rebinding->data);
}

bool image_rebind(image *user, redirection redirect, void *data) {
    struct rebinding rebinding = {redirect, data};
    return bind_table(user, DT_RELA, DT_RELASZ, true, rebound, &rebinding) &&
           bind_table(user, DT_REL, DT_RELSZ, false, rebound, &rebinding) &&
           bind_calls(user, rebound, &rebinding);
}

static void *own(image *library, const ElfW(Sym) * symbol, const char *name, void *bound, void *unused) {
    (void)name, (void)unused;
    return is_function(symbol) ? at(library, symbol->st_value) : bound;
}

bool image_bind_own_calls(image *library) { return bind_calls(library, own, NULL); }
