#pragma once

#include <atomic>
#include <optional>

#include "capi/model_handle.h"
#include "runtime/context.h"

struct llama_memory_i : llama::capi::Handle<llama_memory_i> {
    static constexpr char kind[] = "context's memory";
    explicit llama_memory_i(llama::Memory& owned) : cache(owned) {}

    // Throws while llama_decode runs, which a callback or another thread must not disturb.
    void check_idle() const {
        if (decoding) llama::fail(llama::Status::invalid_argument, "the context is in use: llama_decode is running");
    }

    llama::Memory& cache;
    std::atomic<bool> decoding = false;
};

struct llama_context : llama::capi::Handle<llama_context> {
    static constexpr char kind[] = "context";
    llama_context(std::shared_ptr<llama_model> owner, const llama::ContextOptions& options,
                  const llama_context_params& given)
        : model(std::move(owner)), context(*model->loaded, options), memory(context.memory()), params(given) {}

    const std::shared_ptr<llama_model> model;
    llama::Context context;
    mutable llama_memory_i memory;
    const llama_context_params params;
    std::optional<uint32_t> model_digest; // once a state has needed it
};

namespace llama::capi {

class Decoding {
public:
    explicit Decoding(llama_memory_i& memory) : memory_(memory) { memory_.decoding = true; }
    ~Decoding() { memory_.decoding = false; }

private:
    llama_memory_i& memory_;
};

// What a call that runs a batch returns.
inline int32_t decode_result(llama_status status) {
    switch (status) {
    case LLAMA_STATUS_OK: return 0;
    case LLAMA_STATUS_CONTEXT_FULL: return 1;
    case LLAMA_STATUS_ABORTED: return 2;
    case LLAMA_STATUS_INVALID_ARGUMENT: return -1;
    case LLAMA_STATUS_OUT_OF_MEMORY:
    case LLAMA_STATUS_DEVICE_MEMORY: return -2;
    default: return -3;
    }
}

inline const media::Media& own_media(const llama_context* ctx, const llama_media* media) {
    if (live(media).model != ctx->model) fail(Status::invalid_argument, "the media were made for another model");
    return media->media;
}

// For a call that changes a context.
inline Context& idle(llama_context* ctx) {
    live(ctx).memory.check_idle();
    return ctx->context;
}

inline Memory& idle(llama_memory_t memory) {
    live(memory).check_idle();
    return memory->cache;
}

} // namespace llama::capi
