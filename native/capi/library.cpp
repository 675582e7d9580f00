#include "backends/registry.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "capi/boundary.h"

using namespace llama;
using namespace llama::capi;

void llama_log_set(llama_log_callback log_callback, void* user_data) {
    const auto write = [](LogLevel level, const char* line, const LogSink& sink) {
        reinterpret_cast<llama_log_callback>(sink.callback)(static_cast<llama_log_level>(level), line, sink.user_data);
    };
    guard_void([&] {
        set_log_sink({log_callback ? +write : nullptr, reinterpret_cast<void (*)()>(log_callback), user_data});
    });
}

void llama_log_get(llama_log_callback* log_callback, void** user_data) {
    guard_void([&] {
        const LogSink sink = log_sink();
        if (log_callback) *log_callback = reinterpret_cast<llama_log_callback>(sink.callback);
        if (user_data) *user_data = sink.user_data;
    });
}

void llama_backend_init(void) {}

void llama_backend_free(void) {}

const char* llama_version(void) { return LLAMA_VERSION; }

const char* llama_print_system_info(void) {
    return guard_pointer([] {
        thread_local char line[512]; // MinGW frees a thread's variables before it runs their destructors.
        const std::string text = concat(find_backend("cpu").description(), ", ", usable_cores(), " cores");
        line[text.copy(line, sizeof line - 1)] = '\0';
        return static_cast<const char*>(line);
    });
}

int64_t llama_time_us(void) { return now_us(); }

bool llama_supports_mmap(void) { return true; }
