#pragma once

#include <string_view>

namespace llama::gguf {

// For the bytes of a file without GGUF's magic: what it is instead, and what to do, as the rest of a sentence.
const char* identify_other_format(std::string_view bytes);

} // namespace llama::gguf
