#include "capi/boundary.h"

#include <cstdio>
#include <exception>
#include <new>
#include <set>

#include "base/fork_safe_mutex.h"
#include "base/log.h"

namespace llama::capi {
namespace {

// A fixed buffer, because it must also report that memory has run out.
thread_local char last_message[2048];
thread_local llama_status last_status = LLAMA_STATUS_OK;

llama_status record(Status status, const char* message) noexcept {
    std::snprintf(last_message, sizeof last_message, "%s", message);
    return last_status = static_cast<llama_status>(status);
}

// In a catch block. What unwinds a thread for pthread_exit is no C++ exception, and to stop it aborts the process.
bool is_thread_ending() { return !std::current_exception(); }

struct Registry {
    std::set<std::pair<const void*, const void*>> handles; // address and kind
    void* retired[256] = {};
    size_t n_retired = 0;
};

// Never destroyed: a host may free handles after static destructors have run.
Registry& registry() {
    alignas(Registry) static std::byte storage[sizeof(Registry)];
    static auto* const instance = new (storage) Registry;
    return *instance;
}

} // namespace

static_assert(static_cast<int>(Status::internal) == LLAMA_STATUS_INTERNAL);
static_assert(static_cast<int>(Status::grammar) == LLAMA_STATUS_GRAMMAR);
static_assert(static_cast<int>(Status::device_memory) == LLAMA_STATUS_DEVICE_MEMORY);

llama_status record_exception() {
    if (is_thread_ending()) throw;
    try {
        throw;
    } catch (const Error& error) {
        return record(error.status(), error.what());
    } catch (const std::bad_alloc&) {
        return record(Status::out_of_memory, "out of memory");
    } catch (const std::length_error&) {
        return record(Status::out_of_memory, "out of memory: an allocation is too large");
    } catch (const std::exception& error) {
        return record(Status::internal, error.what());
    } catch (...) {
        return record(Status::internal, "a callback threw an exception");
    }
}

void register_handle(const void* handle, const char* kind) {
    const std::lock_guard lock(fork_safe_mutex<Registry>());
    registry().handles.emplace(handle, kind);
}

void unregister_handle(const void* handle, const char* kind) noexcept {
    const std::lock_guard lock(fork_safe_mutex<Registry>());
    registry().handles.erase({handle, kind});
}

void retire(void* storage) noexcept {
    const std::lock_guard lock(fork_safe_mutex<Registry>());
    Registry& all = registry();
    ::operator delete(std::exchange(all.retired[all.n_retired++ % std::size(all.retired)], storage));
}

void warn_of_last_error() {
    try {
        log(LogLevel::warning, last_message);
    } catch (...) {
        if (is_thread_ending()) throw; // Otherwise the error is still on record.
    }
}

void check_handle(const void* handle, const char* kind) {
    if (!handle) fail(Status::invalid_argument, "the ", kind, " is NULL");
    const std::lock_guard lock(fork_safe_mutex<Registry>());
    if (!registry().handles.contains({handle, kind}))
        fail(Status::invalid_argument, "the ", kind, " has been freed, or is something else");
}

} // namespace llama::capi

const char* llama_last_error(void) { return llama::capi::last_message; }

llama_status llama_last_status(void) { return llama::capi::last_status; }

void llama_clear_error(void) {
    llama::capi::last_message[0] = '\0';
    llama::capi::last_status = LLAMA_STATUS_OK;
}
