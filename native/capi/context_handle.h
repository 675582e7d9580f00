#pragma once

#include "capi/model_handle.h"
#include "runtime/context.h"

struct llama_memory_i : llama::capi::Handle<llama_memory_i> {
    static constexpr char kind[] = "context's memory";
    explicit llama_memory_i(llama::KvCache& kv_cache) : cache(kv_cache) {}

    llama::KvCache& cache;
};

struct llama_context : llama::capi::Handle<llama_context> {
    static constexpr char kind[] = "context";
    llama_context(std::shared_ptr<llama_model> owner, const llama::ContextOptions& options, uint32_t batch_size)
        : model(std::move(owner)), context(*model->loaded, options), memory(context.cache()), n_batch(batch_size) {}

    const std::shared_ptr<llama_model> model;
    llama::Context context;
    mutable llama_memory_i memory;
    const uint32_t n_batch;
};
