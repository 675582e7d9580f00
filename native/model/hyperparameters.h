#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "gguf/metadata.h"

namespace llama {

// The metadata under an architecture's name. A key with no fallback is required, and every value is checked.
class ArchitectureKeys {
public:
    explicit ArchitectureKeys(const gguf::Metadata& metadata);

    const std::string& architecture() const { return architecture_; }
    std::string full_name(std::string_view key) const;

    int count(std::string_view key, int lowest, int highest, std::optional<int> fallback = {}) const;
    // Finite and above zero. A stored zero stands for the fallback.
    float positive(std::string_view key, std::optional<float> fallback = {}) const;
    bool flag(std::string_view key, bool fallback) const;
    std::string text(std::string_view key, std::string_view fallback) const;

private:
    const gguf::Metadata& metadata_;
    std::string architecture_;
};

// The sizes that all decoders have.
struct Hyperparameters {
    static constexpr int max_layers = 4096;
    static constexpr int max_width = 1 << 24;
    static constexpr int max_heads = 4096;
    static constexpr int max_head_size = 4096;
    static constexpr int max_experts = 4096;

    Hyperparameters(const ArchitectureKeys& keys, int n_tokens);

    int n_vocab;
    int n_ctx_train;
    int n_embd;
    int n_layer;
    int n_ff;
    int n_head;
    int n_head_kv;
    int key_size;
    int value_size;
    int n_expert;
    int n_expert_used;
    float norm_epsilon;
    int rope_dimensions;
    float rope_base;
    float rope_scale; // multiplies positions
};

} // namespace llama
