#pragma once

#include <functional>
#include <string>

#include "base/concat.h"

namespace llama {

// The values are those of llama_log_level.
enum class LogLevel { debug = 1, info, warning, error };

using LogSink = std::function<void(LogLevel, const std::string& line)>;

// With an empty sink, warnings and errors go to stderr.
void set_log_sink(LogSink sink);
void log_line(LogLevel level, const std::string& message);
// Information that the caller asked to have printed, so it reaches stderr even with no sink.
void report(const std::string& message);

template <class... Parts>
void log(LogLevel level, const Parts&... parts) {
    log_line(level, concat(parts...));
}

} // namespace llama
