#pragma once

#include <string_view>

#include "graph/backend.h"

namespace llama {

// The backend with this name, or the best one for an empty name. An absent device is an error, never a fallback.
const Backend& find_backend(std::string_view name);

} // namespace llama
