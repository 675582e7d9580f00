// Models in several files. The first part has the metadata, and each has some of the tensors.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "gguf/file.h"

namespace llama::gguf {

// Follows the system's words for having too many files open.
inline constexpr char open_file_advice[] =
    " (every part of a split model is open at once: raise the limit with `ulimit -n`, or use fewer parts)";

// Such as "prefix-00001-of-00003.gguf" for part 0 of 3.
std::string part_path(std::string_view prefix, int part, int n_parts);
// Empty unless the path is that part's.
std::optional<std::string> part_prefix(std::string_view path, int part, int n_parts);

// A whole model, from its only file or its first part. The other parts are found by their names.
File read_model(const std::string& path);
// The same from all its parts, in order and under any names.
File read_model(std::span<const std::string> paths);

// The header of one part, which holds `tensors` of the model's.
File part_header(const File& model, std::span<const TensorInfo> tensors, int part, int n_parts);

} // namespace llama::gguf
