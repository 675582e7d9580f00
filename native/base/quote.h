#pragma once

#include <string>
#include <string_view>

namespace llama {

// Text from a file, made fit for a message: in quotes, short, and in printable ASCII.
std::string quote(std::string_view text);

} // namespace llama
