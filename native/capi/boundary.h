// What every C entry point stands on: exceptions become the thread's last error, and handles are checked.
#pragma once

#include <llama.h>

#include <cstring>
#include <utility>

#include "base/error.h"

namespace llama::capi {

// Call in a catch block. Records the exception in flight as the thread's last error.
// Only the end of the thread itself passes: Python ends one that calls back during its exit, by unwinding it.
llama_status record_exception();

// Returns what `body` returns, or `on_failure` if it throws.
template <class Result, class Body>
Result guard(Result on_failure, Body&& body) {
    try {
        return body();
    } catch (...) {
        record_exception();
        return on_failure;
    }
}

// For a body that returns a pointer, which is null on failure.
template <class Body>
auto guard_pointer(Body&& body) {
    return guard<decltype(body())>(nullptr, body);
}

// For a body that returns nothing.
template <class Body>
llama_status guard_status(Body&& body) {
    try {
        body();
        return LLAMA_STATUS_OK;
    } catch (...) {
        return record_exception();
    }
}

void warn_of_last_error();

// For a call that returns nothing, whose caller is unlikely to ask whether it failed.
template <class Body>
void guard_void(Body&& body) {
    if (guard_status(body) != LLAMA_STATUS_OK) warn_of_last_error();
}

// A field that this library does not know must not be silently ignored.
template <class Params>
void check_reserved(const Params& params) {
    for (const auto word : params.reserved) {
        if (word)
            fail(Status::unsupported,
                 "a reserved field is set: start from the default parameters, or use a newer library");
    }
}

template <class T>
T* not_null(T* pointer, const char* name) {
    if (!pointer) fail(Status::invalid_argument, name, " is NULL");
    return pointer;
}

// C lets an enum hold any integer, but C++ may not read such a value as the enum.
template <class Enum>
uint32_t id_of(const Enum& value) {
    uint32_t id;
    static_assert(sizeof id == sizeof value);
    std::memcpy(&id, &value, sizeof id);
    return id;
}

void register_handle(const void* handle, const char* kind);
void unregister_handle(const void* handle, const char* kind) noexcept;
void check_handle(const void* handle, const char* kind);
void retire(void* storage) noexcept;

// The base of a handle's struct, which names itself in `static constexpr char kind[]`. Handles are known by
// address while they exist, so that a freed one is an error and not a crash.
template <class Self>
class Handle {
public:
    Handle() { register_handle(this, Self::kind); }
    ~Handle() { unregister_handle(this, Self::kind); }
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;

    // The address is held back for a while, so that a stale pointer does not find a new handle there.
    static void* operator new(size_t size) { return ::operator new(size); }
    static void operator delete(void* storage) { retire(storage); }
};

// The object behind a caller's handle.
template <class T>
T& live(T* handle) {
    check_handle(static_cast<const Handle<std::remove_const_t<T>>*>(handle), T::kind);
    return *handle;
}

// The body of a `*_free` call.
template <class T>
void destroy(T* handle) {
    if (handle) guard_void([&] { delete &live(handle); });
}

} // namespace llama::capi
