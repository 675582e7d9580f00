#include <algorithm>
#include <limits>

#include "base/clock.h"
#include "base/log.h"
#include "capi/model_handle.h"
#include "capi/placement_request.h"
#include "gguf/split.h"
#include "media/families.h"
#include "model/architecture.h"

using namespace llama;
using namespace llama::capi;

namespace {

LoadOptions load_options(const llama_model_params& params) {
    using enum LoadOptions::Copy;
    LoadOptions options{.copy = !params.use_mmap         ? always
                                : params.use_extra_bufts ? if_it_fits
                                                         : never,
                        .lock = params.use_mlock,
                        .budget = static_cast<size_t>(params.vram_budget)};
    options.progress = [&params](float progress) {
        if (params.progress_callback && !params.progress_callback(progress, params.progress_callback_user_data)) {
            fail(Status::aborted, "loading was cancelled");
        }
    };
    return options;
}

// With vocab_only the hyperparameters go unchecked, so a size comes straight from the metadata.
int32_t size_of(const llama_model* handle, int Hyperparameters::* size, const char* key) {
    return guard(-1, [&] {
        const llama_model& model = live(handle);
        if (model.loaded) return model.loaded->sizes().*size;
        const gguf::Metadata& metadata = model.gguf.file.metadata;
        const std::string* architecture = metadata.text("general.architecture");
        const gguf::Entry* entry = architecture ? metadata.find(concat(*architecture, ".", key)) : nullptr;
        if (!entry || entry->is_array) return 0;
        return static_cast<int>(std::clamp<int64_t>(*metadata.integer(entry->key), 0, std::numeric_limits<int>::max()));
    });
}

// With vocab_only there is no graph to ask.
template <class Answer>
Answer ask_graph(const llama_model* model, Answer otherwise, auto question) {
    return guard(otherwise, [&] { return live(model).loaded ? question(model->loaded->whole()) : otherwise; });
}

uint64_t sum_over_tensors(const llama_model* model, auto measure) {
    return guard(uint64_t{0}, [&] {
        uint64_t total = 0;
        for (const gguf::TensorInfo& tensor : live(model).gguf.file.tensors()) total += std::invoke(measure, tensor);
        return total;
    });
}

void require_model(const gguf::Metadata& metadata) {
    if (media::is_projector(metadata))
        fail(Status::bad_format, "it is a projector, not a model: name it as the mmproj of its language model");
    const std::string* type = metadata.text("general.type");
    if (!type) return;
    if (*type == "adapter") fail(Status::bad_format, "it is a LoRA adapter, not a model: apply it to its base model");
    if (*type == "imatrix") fail(Status::bad_format, "it is an importance matrix, not a model: it guides quantizing");
}

void step_with_projector(llama_model& model, const llama_model_params& params, auto step) try {
    step();
} catch (const Error& error) {
    const std::string message = concat("cannot load the projector '", params.mmproj, "': ", error.what());
    if (!params.mmproj_is_optional) fail(error.status(), message);
    log(LogLevel::warning, message, "; the model takes only text");
    model.projector.reset();
}

llama_model* load(const llama_model_params& params, auto read) {
    return guard_pointer([&] {
        const int64_t start = now_us();
        check_reserved(params);
        const std::shared_ptr<llama_model> model(new llama_model(read(), params));
        model->load_us = now_us() - start;
        model->callers_share = model;
        return model.get();
    });
}

} // namespace

llama_model::llama_model(gguf::File file, const llama_model_params& params) : gguf(std::move(file)) {
    gguf.lent = true;
    placement::Request request = placement_request(params);
    const LoadOptions options = load_options(params);
    const auto step_with_model = [&](auto step) {
        try {
            step();
        } catch (const Error& error) {
            fail(error.status(), "cannot load '", gguf.file.parts().front().path, "': ", error.what());
        }
    };
    step_with_model([&] {
        require_model(gguf.file.metadata);
        // An unknown architecture is the better thing to report, and usually comes with an unknown tokenizer.
        if (!params.vocab_only) supported_keys(gguf.file.metadata);
        vocab.emplace(gguf.file.metadata);
        if (!params.vocab_only) loaded.emplace(gguf.file, vocab->vocab.size());
    });
    // The projector comes before the weights, so that a GPU keeps room only for one that can be used.
    step_with_projector(*this, params, [&] {
        if (!params.mmproj || !loaded) return;
        projector.emplace(gguf::File::read(params.mmproj), params.check_tensors);
        projector->require_fit(vocab->vocab, loaded->whole().input_width);
        request.projector_bytes = projector->bytes_on_gpu();
    });
    step_with_model([&] {
        if (loaded) loaded->load(request, options, params.check_tensors);
    });
    step_with_projector(*this, params, [&] {
        if (projector) projector->attach(loaded->placement().projector_backend(), options);
    });
    options.progress(1);
}

llama_model_params llama_model_default_params(void) {
    llama_model_params params{};
    params.n_gpu_layers = -1;
    params.split_mode = LLAMA_SPLIT_MODE_LAYER;
    params.use_mmap = true;
    params.use_extra_bufts = true;
    return params;
}

llama_model* llama_model_load_from_file(const char* path_model, llama_model_params params) {
    return load(params, [&] { return gguf::read_model(not_null(path_model, "path_model")); });
}

llama_model* llama_model_load_from_splits(const char** paths, size_t n_paths, llama_model_params params) {
    return load(params, [&] {
        std::vector<std::string> names;
        for (const char* path : std::span(not_null(paths, "paths"), n_paths))
            names.emplace_back(not_null(path, "a path"));
        return gguf::read_model(names);
    });
}

void llama_model_free(llama_model* model) {
    if (!model) return;
    guard_void([&] {
        const std::shared_ptr<llama_model> share = std::move(live(model).callers_share);
        if (!share) fail(Status::invalid_argument, "the model has been freed");
    });
}

const llama_vocab* llama_model_get_vocab(const llama_model* model) {
    return guard_pointer([&] { return &*live(model).vocab; });
}

const llama_gguf* llama_model_get_gguf(const llama_model* model) {
    return guard_pointer([&] { return &live(model).gguf; });
}

const char* llama_model_placement(const llama_model* model) {
    return guard_pointer([&] { return live(model).loaded ? model->loaded->placement().summary().c_str() : ""; });
}

int32_t llama_model_n_gpu_layers(const llama_model* model) {
    return guard(-1, [&] { return live(model).loaded ? model->loaded->placement().n_gpu_layers() : 0; });
}

int32_t llama_model_n_ctx_train(const llama_model* model) {
    return size_of(model, &Hyperparameters::n_ctx_train, "context_length");
}

int32_t llama_model_n_embd(const llama_model* model) {
    return size_of(model, &Hyperparameters::n_embd, "embedding_length");
}

int32_t llama_model_n_embd_inp(const llama_model* model) {
    return ask_graph(model, llama_model_n_embd(model), [](const Graph& graph) { return graph.input_width; });
}

int32_t llama_model_n_layer(const llama_model* model) {
    const int32_t count = size_of(model, &Hyperparameters::n_layer, "block_count");
    return count <= 0 || model->loaded ? count : std::max(count - std::max(llama_model_n_layer_nextn(model), 0), 0);
}

int32_t llama_model_n_layer_nextn(const llama_model* model) {
    return size_of(model, &Hyperparameters::n_draft_layers, "nextn_predict_layers");
}

int32_t llama_model_n_head(const llama_model* model) {
    return size_of(model, &Hyperparameters::n_head, "attention.head_count");
}

int32_t llama_model_n_head_kv(const llama_model* model) {
    return size_of(model, &Hyperparameters::n_head_kv, "attention.head_count_kv");
}

uint64_t llama_model_size(const llama_model* model) { return sum_over_tensors(model, &gguf::TensorInfo::size); }

uint64_t llama_model_n_params(const llama_model* model) { return sum_over_tensors(model, &gguf::TensorInfo::count); }

bool llama_model_has_encoder(const llama_model* model) {
    return ask_graph(model, false, [](const Graph& graph) { return graph.n_encoder_ops > 0; });
}

bool llama_model_has_decoder(const llama_model* model) {
    return guard(false, [&] { return !live(model).loaded || !model->loaded->whole().ops_of(Stage::decoder).empty(); });
}

bool llama_model_is_recurrent(const llama_model* model) {
    return ask_graph(model, false,
                     [](const Graph& graph) { return graph.memory.uses(Pool::state) && graph.memory.caches.empty(); });
}

bool llama_model_is_hybrid(const llama_model* model) {
    return ask_graph(model, false,
                     [](const Graph& graph) { return graph.memory.uses(Pool::state) && !graph.memory.caches.empty(); });
}

int32_t llama_model_n_swa(const llama_model* model) {
    return ask_graph(model, 0, [](const Graph& graph) { return graph.memory.longest_window(); });
}

uint32_t llama_model_n_cls_out(const llama_model* model) {
    return ask_graph(model, 0, [](const Graph& graph) { return std::max(graph.n_classes, 1); });
}

int32_t llama_model_n_embd_out(const llama_model* model) {
    return ask_graph(model, 0, [](const Graph& graph) { return graph.embedding_width; });
}

const char* llama_model_cls_label(const llama_model* model, uint32_t i) {
    return guard_pointer([&] {
        const auto* labels =
            metadata_of(model).texts(ArchitectureKeys(metadata_of(model)).full_name("classifier.output_labels"));
        return labels && i < labels->size() ? (*labels)[i].c_str() : nullptr;
    });
}

llama_token llama_model_decoder_start_token(const llama_model* model) {
    return guard(LLAMA_TOKEN_NULL, [&] {
        const ArchitectureKeys keys(metadata_of(model));
        return keys.count("decoder_start_token_id", LLAMA_TOKEN_NULL, model->vocab->vocab.size() - 1, LLAMA_TOKEN_NULL);
    });
}

const char* llama_model_chat_template(const llama_model* model, const char* name) {
    return guard_pointer([&] {
        const std::string key = name ? concat("tokenizer.chat_template.", name) : "tokenizer.chat_template";
        const std::string* source = metadata_of(model).text(key);
        return source ? source->c_str() : nullptr;
    });
}
