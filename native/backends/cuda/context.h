#pragma once

#include <utility>

#include "backends/cuda/api.h"

namespace llama::cuda {

// A share in a device's primary context, the one that the rest of the process uses too.
class Context {
public:
    explicit Context(CUdevice device);
    Context(const Context&) = delete;
    ~Context();

    // Makes the context this thread's for a scope, and then gives the host program its own back.
    class Scope {
    public:
        explicit Scope(const Context& context);
        Scope(const Scope&) = delete;
        ~Scope();

    private:
        CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
    };

private:
    CUdevice device_;
    CUcontext handle_ = nullptr;
};

// Owns one of the driver's objects, which the call `destroy` ends.
template <class Handle, auto destroy>
class Owned {
public:
    explicit Owned(const Context& context) : context_(context) {}
    Owned(Owned&& other) noexcept : context_(other.context_), handle_(std::exchange(other.handle_, {})) {}

    ~Owned() {
        if (!handle_) return;
        try {
            const Context::Scope scope(context_);
            (api().*destroy)(handle_);
        } catch (const std::exception&) {
            // After a fork, or once the driver has shut down, there is nothing to give back.
        }
    }

    Handle get() const { return handle_; }

    // `make` is a call whose first argument receives the object. What a failure leaves there is not kept.
    template <class Make, class... Arguments>
    CUresult create(Make make, Arguments... arguments) {
        Handle made = {};
        const CUresult result = make(&made, arguments...);
        if (result == CUDA_SUCCESS) handle_ = made;
        return result;
    }

private:
    const Context& context_;
    Handle handle_ = {};
};

} // namespace llama::cuda
