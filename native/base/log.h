#pragma once

#include <string>

#include "base/concat.h"

namespace llama {

// The values are those of llama_log_level.
enum class LogLevel { debug = 1, info, warning, error };

struct LogSink {
    void (*write)(LogLevel level, const char* line, const LogSink& self) = nullptr;
    void (*callback)() = nullptr; // the caller's own, for `write` to use
    void* user_data = nullptr;
};

// With no sink, warnings and errors go to stderr.
void set_log_sink(LogSink sink);
LogSink log_sink();
void log_line(LogLevel level, const std::string& message);
// Information that the caller asked to have printed, so it reaches stderr even with no sink.
void report(const std::string& message);

template <class... Parts>
void log(LogLevel level, const Parts&... parts) {
    log_line(level, concat(parts...));
}

} // namespace llama
