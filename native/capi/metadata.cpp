// Models and adapters as text.
#include <algorithm>

#include "capi/model_handle.h"

using namespace llama;
using namespace llama::capi;

namespace {

const gguf::Entry& scalar_entry(const gguf::Metadata& metadata, int32_t index) {
    for (int32_t n_before = 0; const gguf::Entry& entry : metadata.entries()) {
        if (!entry.is_array && n_before++ == index) return entry;
    }
    fail(Status::invalid_argument, "there is no metadata at index ", index);
}

// Writes what `produce` returns as snprintf would. On failure the buffer is left empty.
int32_t write_text(char* buffer, size_t size, auto produce) {
    if (buffer && size > 0) buffer[0] = '\0';
    return guard(-1, [&] {
        const std::string text = produce();
        if (size > 0) not_null(buffer, "buf")[text.copy(buffer, size - 1)] = '\0';
        return static_cast<int32_t>(text.size());
    });
}

// Such as "llama 1.7B Q4_K": the architecture, the parameters, and the type that most of them have.
std::string describe(const llama_model* model) {
    std::map<Type, int64_t> counts;
    for (const gguf::TensorInfo& tensor : live(model).gguf.file.tensors()) counts[tensor.type] += tensor.count();
    const std::string* architecture = metadata_of(model).text("general.architecture");
    const std::string name = architecture ? *architecture : "unknown";
    if (counts.empty()) return name;

    const uint64_t millions = (llama_model_n_params(model) + 500'000) / 1'000'000;
    const uint64_t tenths = (millions + 50) / 100;
    const Type commonest = std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
    return concat(name, " ", millions < 1000 ? concat(millions, "M") : concat(tenths / 10, ".", tenths % 10, "B"), " ",
                  info(commonest).name);
}

int32_t count_scalars(const auto* handle) {
    return guard(-1, [&] {
        return static_cast<int32_t>(std::ranges::count(metadata_of(handle).entries(), false, &gguf::Entry::is_array));
    });
}

int32_t write_value(const auto* handle, const char* key, char* buffer, size_t size) {
    return write_text(buffer, size, [&] {
        const gguf::Entry* entry = metadata_of(handle).find(not_null(key, "key"));
        if (!entry || entry->is_array) fail(Status::invalid_argument, "there is no single value under '", key, "'");
        return entry->to_text();
    });
}

} // namespace

int32_t llama_model_meta_count(const llama_model* model) { return count_scalars(model); }

int32_t llama_model_meta_val_str(const llama_model* model, const char* key, char* buf, size_t buf_size) {
    return write_value(model, key, buf, buf_size);
}

int32_t llama_model_meta_key_by_index(const llama_model* model, int32_t i, char* buf, size_t buf_size) {
    return write_text(buf, buf_size, [&] { return scalar_entry(metadata_of(model), i).key; });
}

int32_t llama_model_meta_val_str_by_index(const llama_model* model, int32_t i, char* buf, size_t buf_size) {
    return write_text(buf, buf_size, [&] { return scalar_entry(metadata_of(model), i).to_text(); });
}

const char* llama_model_meta_key_str(llama_model_meta_key key) {
    static constexpr const char* keys[] = {
        "general.sampling.sequence", "general.sampling.top_k",           "general.sampling.top_p",
        "general.sampling.min_p",    "general.sampling.xtc_probability", "general.sampling.xtc_threshold",
        "general.sampling.temp",     "general.sampling.penalty_last_n",  "general.sampling.penalty_repeat",
        "general.sampling.mirostat", "general.sampling.mirostat_tau",    "general.sampling.mirostat_eta"};
    return guard_pointer([&] {
        if (id_of(key) >= std::size(keys)) fail(Status::invalid_argument, "there is no metadata key ", id_of(key));
        return keys[id_of(key)];
    });
}

int32_t llama_adapter_meta_count(const llama_adapter_lora* adapter) { return count_scalars(adapter); }

int32_t llama_adapter_meta_val_str(const llama_adapter_lora* adapter, const char* key, char* buf, size_t buf_size) {
    return write_value(adapter, key, buf, buf_size);
}

int32_t llama_adapter_meta_key_by_index(const llama_adapter_lora* adapter, int32_t i, char* buf, size_t buf_size) {
    return write_text(buf, buf_size, [&] { return scalar_entry(metadata_of(adapter), i).key; });
}

int32_t llama_adapter_meta_val_str_by_index(const llama_adapter_lora* adapter, int32_t i, char* buf, size_t buf_size) {
    return write_text(buf, buf_size, [&] { return scalar_entry(metadata_of(adapter), i).to_text(); });
}

int32_t llama_model_desc(const llama_model* model, char* buf, size_t buf_size) {
    return write_text(buf, buf_size, [&] { return describe(model); });
}
