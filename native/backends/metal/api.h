// What the Metal plug-in's files share. They are Objective-C++, with automatic reference counting.
#pragma once

#import <Metal/Metal.h>

#include <string>

#include "backends/gpu/plugin.h"

namespace llama::metal {

inline std::string text_of(NSString* text) { return text ? text.UTF8String : ""; }

// The words complete "Metal could not ...".
template <class... Words>
[[noreturn]] void refuse(NSError* error, const Words&... action) {
    std::string cause = error ? text_of(error.localizedDescription) : "it gave no reason";
    std::ranges::replace(cause, '\n', ' ');
    fail(Status::backend, "Metal could not ", action..., ": ", cause);
}

} // namespace llama::metal
