#include "base/log.h"

#include <cstdio>
#include <mutex>

namespace llama {
namespace {

std::mutex sink_mutex;
LogSink current_sink;

void emit(LogLevel level, const std::string& message, bool wanted_on_stderr) {
    // The sink runs unlocked: it may wait for an interpreter's lock, or call the library.
    std::unique_lock lock(sink_mutex);
    const LogSink sink = current_sink;
    lock.unlock();

    const std::string line = message + '\n';
    if (sink) {
        sink(level, line);
    } else if (wanted_on_stderr) {
        std::fputs(line.c_str(), stderr);
    }
}

} // namespace

void set_log_sink(LogSink sink) {
    const std::lock_guard lock(sink_mutex);
    current_sink = std::move(sink);
}

void log_line(LogLevel level, const std::string& message) { emit(level, message, level >= LogLevel::warning); }

void report(const std::string& message) { emit(LogLevel::info, message, true); }

} // namespace llama
