#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/object_mutex.h"
#include "capi/file_handles.h"
#include "media/media.h"
#include "model/adapter.h"
#include "model/model.h"

struct llama_adapter_lora : llama::capi::Handle<llama_adapter_lora> {
    static constexpr char kind[] = "adapter";
    llama_adapter_lora(llama_model& owner, llama::gguf::Metadata keys, std::shared_ptr<const llama::Adapter> weights)
        : model(owner), metadata(std::move(keys)), adapter(std::move(weights)) {}

    llama_model& model;
    const llama::gguf::Metadata metadata;
    const std::shared_ptr<const llama::Adapter> adapter; // contexts that use it hold shares too
};

struct llama_model : llama::capi::Handle<llama_model> {
    static constexpr char kind[] = "model";
    llama_model(llama::gguf::File file, const llama_model_params& params);

    llama_gguf gguf;
    std::optional<llama_vocab> vocab;
    std::optional<llama::Model> loaded; // empty with vocab_only
    std::optional<llama::media::Projector> projector;
    int64_t load_us = 0;
    llama::ObjectMutex adapters_mutex;
    std::vector<std::unique_ptr<llama_adapter_lora>> adapters;

    // The caller's share, which llama_model_free gives up. Each context holds another.
    std::shared_ptr<llama_model> callers_share;
};

struct llama_media : llama::capi::Handle<llama_media> {
    static constexpr char kind[] = "media";
    llama_media(std::shared_ptr<llama_model> owner, auto... content)
        : model(std::move(owner)), media(*model->projector, model->vocab->vocab, content...) {}

    const std::shared_ptr<llama_model> model;
    const llama::media::Media media;
};

namespace llama::capi {

inline const gguf::Metadata& metadata_of(const llama_model* model) { return live(model).gguf.file.metadata; }
inline const gguf::Metadata& metadata_of(const llama_adapter_lora* adapter) { return live(adapter).metadata; }

} // namespace llama::capi
