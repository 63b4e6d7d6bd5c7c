#include "base/symbols.h"

#include <dlfcn.h>
#include <string.h>

void *hl_loaded_library(const char *soname)
{
    void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        dlerror(); /* or the program would find our failure in its own next check */
    return library;
}

hotlap_status hl_find_symbols(void *library, const char *library_name, const hl_symbol *symbols,
                              size_t count, void *functions)
{
    for (const hl_symbol *symbol = symbols; symbol < symbols + count; symbol++) {
        void *address = dlsym(library, symbol->name);
        if (!address)
            dlerror();
        if (!address && !symbol->optional)
            return HL_FAIL(HOTLAP_ERR_UNAVAILABLE, "%s lacks the symbol %s", library_name,
                           symbol->name);
        memcpy((char *)functions + symbol->offset, &address, sizeof address);
    }
    return HOTLAP_OK;
}
