#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/metadata.h"
#include "graph/constants.h"
#include "model/weight_source.h"

namespace llama {

// A checkpoint on its way to a GGUF file. A family reads its settings, writes the file's metadata, and says where
// its tensors differ from the table of roles.
class Checkpoint {
public:
    // The settings are as llama_layout_init_from_config takes them.
    explicit Checkpoint(gguf::Metadata settings) : settings_(std::move(settings)) {}

    // ---- Reading config.json. A setting that is absent, null or of the wrong kind is an error that names it ----

    bool has(std::string_view name) const; // and it is not null
    bool is_list(std::string_view name) const;
    bool says(std::string_view name, std::string_view text) const;
    int count(std::string_view name, int lowest = 1, int highest = 0x7fffffff) const;
    float real(std::string_view name) const;                 // above zero
    float real(std::string_view name, float fallback) const; // which stands for null and zero too
    bool flag(std::string_view name, bool fallback = false) const;
    std::string text(std::string_view name) const;
    std::vector<int> counts(std::string_view name) const;
    std::vector<float> reals(std::string_view name) const;
    std::vector<std::string> texts(std::string_view name) const;
    // For each layer, whether `layer_types` calls it this.
    std::vector<bool> layers_of_type(std::string_view type) const;
    // For each layer, whether it has a window: by `layer_types`, or else as the function says.
    std::vector<bool> sliding_layers(const std::function<bool(int layer)>& usually) const;

    // What transformers takes a setting for where config.json is silent.
    void assume(std::initializer_list<std::pair<std::string_view, double>> defaults);
    void assume(std::string_view name, std::string_view text);
    void assume_flag(std::string_view name, bool value);
    // Reads `name` from `other`, where only that is stated.
    void alias(std::string_view name, std::string_view other);

    // Refuses the checkpoint unless the setting is absent or names this activation.
    void require_activation(Activation activation, std::string_view name = "hidden_act") const;
    [[noreturn]] void refuse(const std::string& feature) const;

    // ---- Writing metadata, under the architecture's name ----

    // Makes the multi-token head one more layer, if the converter asks for it. Call it before writing any sizes.
    void offer_draft_head() { keeps_draft_head_ = flag("keep_draft_head"); }
    bool keeps_draft_head() const { return keeps_draft_head_; }
    // Llama's defaults, SiLU and biases, and then write_decoder().
    void write_llama();
    // What most families state alike: sizes, heads, RMSNorm's epsilon and RoPE. Each is also a call of its own.
    void write_decoder(const std::string& rope_group = "rope", int rope_head_size = 0);
    void write_sizes(); // the vocabulary, the context, the width and the layers
    void write_heads(); // it works out head_dim and num_key_value_heads where they are absent
    // `group` is "rope", or "rope.full_attention" where each type of layer has its own.
    // A `head_size` of 0 stands for head_dim.
    void write_rope(const std::string& group = "rope", int head_size = 0);
    void write_local_rope(); // of the windowed layers
    void write_windows(const std::vector<bool>& sliding);
    void write_experts(); // num_local_experts or its synonyms, and moe_intermediate_size if there is one

    void write(std::string_view key, int value);
    void write(std::string_view key, float value);
    void write(std::string_view key, bool value);
    void write(std::string_view key, const char* value);
    void write(std::string_view key, const std::vector<int>& values);
    void write(std::string_view key, const std::vector<float>& values);
    void write(std::string_view key, const std::vector<bool>& values);
    void write(std::string_view key, const std::vector<uint64_t>& values);

    void write_token_types(int count); // the rows of a table of segments, which GGUF counts among the tokenizer's keys
    // Whether it was saved with a head for sequence classification, as rerankers are.
    bool classifies() const;

    // ---- Tensors ----

    void source(const Role& role, std::string recipes) { changes_[role.name].recipes = std::move(recipes); }
    // Appends a step to the recipes of each role.
    void then(std::initializer_list<Role> roles, std::string_view step);
    void constant(const Role& role, std::span<const float> values);
    // Without this, a bias is converted if it is there.
    void expect_biases(std::initializer_list<Role> roles, bool expected);
    // Before recipes are matched, names that start with `prefix` start with `replacement` instead.
    void rename(std::string prefix, std::string replacement);
    // Leaves out the tensors that match a glob.
    void ignore(std::string pattern) { ignored_.push_back(std::move(pattern)); }

    // ---- For the converter ----

    // Lets the family of the checkpoint's model_type describe it.
    gguf::Metadata convert();
    // The same for a file of another kind, whose metadata `describe` writes.
    gguf::Metadata convert_as(std::string_view name, const std::function<void()>& describe);
    // Nothing, if the checkpoint has no such tensor.
    std::optional<std::string> recipes_of(TensorSpec& spec) const;

    std::string architecture; // a family may change it before it writes anything

private:
    struct Changes {
        std::optional<std::string> recipes;
        std::string steps;
        std::optional<bool> has_bias;
    };

    const gguf::Entry* find(std::string_view name) const;
    [[noreturn]] void reject(std::string_view name, const std::string& wanted) const;
    void write_llama3_rope(const std::string& group, int dimensions);
    void write_pooling_and_labels();
    void write_proportional_rope(const std::string& group, int head_size, int dimensions);
    void write_yarn(const std::string& group);
    void write_long_rope(const std::string& group, int dimensions);

    gguf::Metadata settings_;
    gguf::Metadata metadata_;
    std::map<std::string_view, Changes> changes_;
    std::vector<std::string> renames_, ignored_;
    bool keeps_draft_head_ = false;
};

} // namespace llama
