#include "model/hyperparameters.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace llama {
namespace {

[[noreturn]] void fail_missing(const std::string& key) {
    fail(Status::bad_format, "the metadata key '", key, "' is missing");
}

float rope_scale_of(const ArchitectureKeys& keys) {
    const std::string kind = keys.text("rope.scaling.type", "linear");
    if (kind == "none") return 1;
    if (kind != "linear") fail(Status::unsupported, "the RoPE scaling ", quote(kind), " is not supported");
    return 1 / keys.positive("rope.scaling.factor", keys.positive("rope.scale_linear", 1));
}

} // namespace

ArchitectureKeys::ArchitectureKeys(const gguf::Metadata& metadata) : metadata_(metadata) {
    const std::string* name = metadata.text("general.architecture");
    if (!name) fail_missing("general.architecture");
    architecture_ = *name;
}

std::string ArchitectureKeys::full_name(std::string_view key) const { return concat(architecture_, ".", key); }

int ArchitectureKeys::count(std::string_view key, int lowest, int highest, std::optional<int> fallback) const {
    const std::string name = full_name(key);
    std::optional<int64_t> value = metadata_.integer(name);
    if (!value) value = fallback;
    if (!value) fail_missing(name);
    if (*value < lowest || *value > highest) {
        fail(Status::bad_format, "'", name, "' is ", *value, ", but must be ", lowest, " to ", highest);
    }
    return static_cast<int>(*value);
}

float ArchitectureKeys::positive(std::string_view key, std::optional<float> fallback) const {
    const std::string name = full_name(key);
    const std::optional<double> value = metadata_.real(name);
    if (fallback && value.value_or(0) == 0) return *fallback;
    if (!value) fail_missing(name);
    if (!(*value >= std::numeric_limits<float>::min() && *value <= std::numeric_limits<float>::max())) {
        fail(Status::bad_format, "'", name, "' is ", *value, ", but must be a positive number");
    }
    return static_cast<float>(*value);
}

bool ArchitectureKeys::flag(std::string_view key, bool fallback) const {
    return metadata_.flag(full_name(key)).value_or(fallback);
}

std::string ArchitectureKeys::text(std::string_view key, std::string_view fallback) const {
    const std::string* value = metadata_.text(full_name(key));
    return value ? *value : std::string(fallback);
}

Hyperparameters::Hyperparameters(const ArchitectureKeys& keys, int n_tokens) {
    n_vocab = n_tokens > 0 ? n_tokens : keys.count("vocab_size", 1, max_width);
    n_ctx_train = keys.count("context_length", 1, std::numeric_limits<int>::max());
    n_embd = keys.count("embedding_length", 1, max_width);
    n_layer = keys.count("block_count", 1, max_layers);
    n_ff = keys.count("feed_forward_length", 1, max_width);

    n_head = keys.count("attention.head_count", 1, max_heads);
    n_head_kv = keys.count("attention.head_count_kv", 1, n_head, n_head);
    if (n_head % n_head_kv != 0) {
        fail(Status::bad_format, n_head, " query heads cannot be shared evenly between ", n_head_kv, " key heads");
    }
    key_size = keys.count("attention.key_length", 1, max_head_size, n_embd / n_head);
    value_size = keys.count("attention.value_length", 1, max_head_size, n_embd / n_head);
    norm_epsilon = keys.positive("attention.layer_norm_rms_epsilon");

    n_expert = keys.count("expert_count", 0, max_experts, 0);
    // A token's row holds a result from each of its experts.
    const int most_used = std::min(n_expert, max_width / std::max(n_ff, n_embd));
    n_expert_used = n_expert > 0 ? keys.count("expert_used_count", 1, most_used) : 0;

    rope_dimensions = keys.count("rope.dimension_count", 0, key_size, key_size);
    if (rope_dimensions % 2 != 0) fail(Status::bad_format, "RoPE cannot pair ", rope_dimensions, " dimensions");
    rope_base = keys.positive("rope.freq_base", 10000);
    rope_scale = rope_scale_of(keys);
}

} // namespace llama
