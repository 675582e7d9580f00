#pragma once

#include <stdexcept>
#include <string>

#include "base/concat.h"
#include "base/quote.h"

namespace llama {

// The values are those of llama_status.
enum class Status {
    ok,
    invalid_argument,
    not_found,
    io,
    bad_format,
    unsupported,
    context_full,
    out_of_memory,
    backend,
    aborted,
    internal,
    grammar,
    device_memory,
};

// The one exception that the core throws. Its message is for users: one line that names the cause.
// Were it hidden, macOS would not take one that a plug-in throws for the same type.
class [[gnu::visibility("default")]] Error : public std::runtime_error {
public:
    Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
    Status status() const { return status_; }
    bool is_of_device() const { return status_ == Status::backend || status_ == Status::device_memory; }

private:
    Status status_;
};

template <class... Parts>
[[noreturn]] void fail(Status status, const Parts&... parts) {
    throw Error(status, concat(parts...));
}

} // namespace llama
