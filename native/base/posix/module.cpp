#include "base/module.h"

#include <dlfcn.h>

namespace llama {

void* open_module(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }

std::string module_error() {
    const char* const error = dlerror();
    return error ? error : "unknown error";
}

void* find_symbol(void* module, const char* name) { return dlsym(module, name); }

std::string own_module_path() {
    Dl_info module;
    return dladdr(reinterpret_cast<void*>(&own_module_path), &module) && module.dli_fname ? module.dli_fname : "";
}

} // namespace llama
