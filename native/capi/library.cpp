#include <mutex>

#include "backends/registry.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "capi/boundary.h"

using namespace llama;
using namespace llama::capi;

namespace {

std::mutex log_mutex;
llama_log_callback current_callback = nullptr;
void* current_user_data = nullptr;

} // namespace

void llama_log_set(llama_log_callback log_callback, void* user_data) {
    guard_status([&] {
        const auto forward = [=](LogLevel level, const std::string& line) {
            log_callback(static_cast<llama_log_level>(level), line.c_str(), user_data);
        };
        const std::lock_guard lock(log_mutex);
        set_log_sink(log_callback ? LogSink(forward) : LogSink());
        current_callback = log_callback;
        current_user_data = user_data;
    });
}

void llama_log_get(llama_log_callback* log_callback, void** user_data) {
    const std::lock_guard lock(log_mutex);
    if (log_callback) *log_callback = current_callback;
    if (user_data) *user_data = current_user_data;
}

void llama_backend_init(void) {}

void llama_backend_free(void) {}

const char* llama_version(void) { return LLAMA_VERSION; }

const char* llama_print_system_info(void) {
    return guard_pointer([] {
        thread_local std::string line;
        line = concat(find_backend("cpu").description(), ", ", usable_cores(), " cores");
        return line.c_str();
    });
}

int64_t llama_time_us(void) { return now_us(); }

bool llama_supports_mmap(void) { return true; }

bool llama_supports_gpu_offload(void) { return false; }
