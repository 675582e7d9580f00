#pragma once

#include <cstdio>
#include <string>
#include <type_traits>

namespace llama {

// Joins strings and numbers into a message.
template <class... Parts>
std::string concat(const Parts&... parts) {
    std::string text;
    const auto append = [&text]<class Part>(const Part& part) {
        if constexpr (std::is_floating_point_v<Part>) {
            char digits[32];
            std::snprintf(digits, sizeof digits, "%g", static_cast<double>(part));
            text += digits;
        } else if constexpr (std::is_integral_v<Part> && !std::is_same_v<Part, char>) {
            text += std::to_string(part);
        } else {
            text += part;
        }
    };
    (append(parts), ...);
    return text;
}

} // namespace llama
