#include "backends/registry.h"

#include <algorithm>

#include "backends/cpu/backend.h"
#include "backends/reference/backend.h"
#include "base/error.h"

namespace llama {

const Backend& find_backend(std::string_view name) {
    const Backend* const backends[] = {&cpu::backend(), &reference::backend()};
    if (name.empty()) return *std::ranges::max(backends, {}, &Backend::score);

    std::string present;
    for (const Backend* backend : backends) {
        if (backend->name() == name) return *backend;
        present += concat(present.empty() ? "" : ", ", backend->name());
    }
    fail(Status::backend, "there is no device '", name, "' (available: ", present, ")");
}

} // namespace llama
