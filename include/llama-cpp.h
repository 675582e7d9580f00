// Smart pointers for the handles of llama.h (C++11).
//
// Each owns one handle, and its deleter is that handle's `*_free`: it throws nothing, and llama.h's rules for threads
// and errors apply. One that is made from a call that failed is empty. Wrap only what is yours, and nothing borrowed.
#ifndef LLAMA_CPP_H
#define LLAMA_CPP_H

#ifndef __cplusplus
#error "llama-cpp.h is for C++. From C, include llama.h."
#endif

#include <memory>

#include "llama.h"

struct llama_model_deleter {
    void operator()(llama_model *handle) const noexcept { llama_model_free(handle); }
};
using llama_model_ptr = std::unique_ptr<llama_model, llama_model_deleter>;

struct llama_context_deleter {
    void operator()(llama_context *handle) const noexcept { llama_free(handle); }
};
using llama_context_ptr = std::unique_ptr<llama_context, llama_context_deleter>;

struct llama_batch_ext_deleter {
    void operator()(llama_batch_ext *handle) const noexcept { llama_batch_ext_free(handle); }
};
using llama_batch_ext_ptr = std::unique_ptr<llama_batch_ext, llama_batch_ext_deleter>;

struct llama_sampler_deleter {
    void operator()(llama_sampler *handle) const noexcept { llama_sampler_free(handle); }
};
// A chain takes its stages over, so release() one that you add to it.
using llama_sampler_ptr = std::unique_ptr<llama_sampler, llama_sampler_deleter>;

struct llama_adapter_lora_deleter {
    void operator()(llama_adapter_lora *handle) const noexcept { llama_adapter_lora_free(handle); }
};
// It must go before its model, which otherwise frees the adapter itself.
using llama_adapter_lora_ptr = std::unique_ptr<llama_adapter_lora, llama_adapter_lora_deleter>;

struct llama_gguf_deleter {
    void operator()(llama_gguf *handle) const noexcept { llama_gguf_free(handle); }
};
using llama_gguf_ptr = std::unique_ptr<llama_gguf, llama_gguf_deleter>;

struct llama_gguf_writer_deleter {
    void operator()(llama_gguf_writer *handle) const noexcept { llama_gguf_writer_free(handle); }
};
using llama_gguf_writer_ptr = std::unique_ptr<llama_gguf_writer, llama_gguf_writer_deleter>;

struct llama_layout_deleter {
    void operator()(llama_layout *handle) const noexcept { llama_layout_free(handle); }
};
using llama_layout_ptr = std::unique_ptr<llama_layout, llama_layout_deleter>;

struct llama_outline_deleter {
    void operator()(llama_outline *handle) const noexcept { llama_outline_free(handle); }
};
using llama_outline_ptr = std::unique_ptr<llama_outline, llama_outline_deleter>;

struct llama_media_deleter {
    void operator()(llama_media *handle) const noexcept { llama_media_free(handle); }
};
using llama_media_ptr = std::unique_ptr<llama_media, llama_media_deleter>;

#endif // LLAMA_CPP_H
