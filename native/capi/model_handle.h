#pragma once

#include <memory>
#include <optional>
#include <string>

#include "capi/file_handles.h"
#include "model/model.h"

struct llama_model : llama::capi::Handle<llama_model> {
    static constexpr char kind[] = "model";
    llama_model(llama::gguf::File file, const llama_model_params& params);

    llama_gguf gguf;
    std::optional<llama_vocab> vocab;
    std::optional<llama::Model> loaded; // empty with vocab_only
    int64_t load_us = 0;

    // The caller's share, which llama_model_free gives up. Each context holds another.
    std::shared_ptr<llama_model> callers_share;
};
