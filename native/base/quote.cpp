#include "base/quote.h"

#include "base/concat.h"

namespace llama {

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

} // namespace llama
