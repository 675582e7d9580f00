#include "base/module.h"

#include <dlfcn.h>
#ifdef __linux__
#include <elf.h>
#endif

#include <cstring>
#include <fstream>

namespace llama {
namespace {

// Linux's loader maps what a file's headers describe without asking its size, and dies on touching what is missing.
bool is_cut_short([[maybe_unused]] const std::string& path) {
#ifdef __linux__
    std::ifstream file(path, std::ios::binary | std::ios::ate);
    const auto size = static_cast<uint64_t>(file.tellg());
    const auto read = [&](auto& record, uint64_t offset) {
        return file.seekg(static_cast<std::streamoff>(offset))
            .read(reinterpret_cast<char*>(&record), sizeof record)
            .good();
    };
    Elf64_Ehdr header;
    if (!read(header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return false;
    if (header.e_ident[EI_CLASS] != ELFCLASS64) return false;
    for (int i = 0; i < header.e_phnum; ++i) {
        Elf64_Phdr segment;
        if (!read(segment, header.e_phoff + i * sizeof segment)) return true;
        if (segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > size) return true;
    }
#endif
    return false;
}

} // namespace

OpenedModule open_module(const std::string& name) {
    if (name.find('/') != std::string::npos && is_cut_short(name))
        return {nullptr, "the file is cut short (truncated): install it again"};
    if (void* const module = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return {module, ""};
    const char* const error = dlerror();
    return {nullptr, error ? error : "unknown error"};
}

void* find_symbol(void* module, const char* name) { return dlsym(module, name); }

std::string own_module_path() {
    Dl_info module;
    return dladdr(reinterpret_cast<void*>(&own_module_path), &module) && module.dli_fname ? module.dli_fname : "";
}

} // namespace llama
