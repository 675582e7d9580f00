// Shared libraries that are opened at run time. None is ever closed, because drivers leave threads behind.
#pragma once

#include <string>

namespace llama {

#ifdef _WIN32
inline constexpr char module_suffix[] = ".dll";
#else
inline constexpr char module_suffix[] = ".so";
#endif

struct OpenedModule {
    void* handle; // null if it does not load
    std::string why_not;
};

// By its absolute path, or by its bare name where the system keeps such things.
OpenedModule open_module(const std::string& name);

// Null if it has no such symbol.
void* find_symbol(void* module, const char* name);

// The file that holds this code, or "" if unknown.
std::string own_module_path();

} // namespace llama
