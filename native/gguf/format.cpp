#include "gguf/format.h"

#include "base/error.h"

namespace llama::gguf {

std::string quote(std::string_view text) {
    constexpr size_t most_shown = 80;
    constexpr char hex[] = "0123456789abcdef";
    std::string shown;
    for (const unsigned char byte : text) {
        if (shown.size() >= most_shown) return concat("'", shown, "...'");
        if (byte >= ' ' && byte <= '~') {
            shown += static_cast<char>(byte);
        } else {
            shown += {'\\', 'x', hex[byte >> 4], hex[byte & 15]};
        }
    }
    return concat("'", shown, "'");
}

void check_name(std::string_view name, const char* what) {
    if (name.empty()) fail(Status::invalid_argument, "a ", what, " is empty");
    if (name.size() > limits::name_bytes) {
        fail(Status::invalid_argument, "the ", what, " ", quote(name), " has ", name.size(), " bytes; the limit is ",
             limits::name_bytes);
    }
    if (name.find('\0') != name.npos) fail(Status::invalid_argument, "the ", what, " ", quote(name), " holds a NUL");
}

} // namespace llama::gguf
