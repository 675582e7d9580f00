#include "base/log.h"

#include <cstdio>

#include "base/fork_safe_mutex.h"

namespace llama {
namespace {

LogSink current_sink;

void emit(LogLevel level, const std::string& message, bool wanted_on_stderr) {
    // The sink runs unlocked: it may wait for an interpreter's lock, or call the library.
    const LogSink sink = log_sink();
    const std::string line = message + '\n';
    if (sink.write) {
        sink.write(level, line.c_str(), sink);
    } else if (wanted_on_stderr) {
        std::fprintf(stderr, "llama: %s", line.c_str());
    }
}

} // namespace

void set_log_sink(LogSink sink) {
    const std::lock_guard lock(fork_safe_mutex<LogSink>());
    current_sink = sink;
}

LogSink log_sink() {
    const std::lock_guard lock(fork_safe_mutex<LogSink>());
    return current_sink;
}

void log_line(LogLevel level, const std::string& message) { emit(level, message, level >= LogLevel::warning); }

void report(const std::string& message) { emit(LogLevel::info, message, true); }

} // namespace llama
