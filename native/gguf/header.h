#pragma once

#include <optional>

#include "gguf/file.h"

namespace llama::gguf {

// The header that a file starts with, whose tensors have no data. Nothing if it goes on beyond these bytes.
std::optional<File> read_header(std::span<const std::byte> start, const std::string& name);

} // namespace llama::gguf
