// The metadata that most families make from the same settings.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "model/checkpoint.h"
#include "model/hyperparameters.h"

namespace llama {

using Bounds = Hyperparameters;

void Checkpoint::write_llama() {
    assume({{"vocab_size", 32000},
            {"max_position_embeddings", 2048},
            {"hidden_size", 4096},
            {"num_hidden_layers", 32},
            {"intermediate_size", 11008},
            {"num_attention_heads", 32}});
    require_activation(Activation::silu);
    if (has("partial_rotary_factor") && real("partial_rotary_factor") != 1) refuse("a partial_rotary_factor");
    expect_biases({role::query, role::key, role::value, role::attention_output}, flag("attention_bias"));
    expect_biases({role::mlp_gate, role::mlp_up, role::mlp_down}, flag("mlp_bias"));
    write_decoder();
}

void Checkpoint::write_decoder(const std::string& rope_group, int rope_head_size) {
    assume({{"rms_norm_eps", 1e-6}});
    write_sizes();
    write("feed_forward_length", count("intermediate_size", 1, Bounds::max_width));
    write_heads();
    write("attention.layer_norm_rms_epsilon", real("rms_norm_eps"));
    write_rope(rope_group, rope_head_size);
}

void Checkpoint::write_sizes() {
    // The vocabulary's tables are built before the weights can confirm their size.
    write("vocab_size", count("vocab_size", 1, 1 << 22));
    write("context_length", count("max_position_embeddings"));
    write("embedding_length", count("hidden_size", 1, Bounds::max_width));
    write("block_count", count("num_hidden_layers", 1, Bounds::max_layers) + keeps_draft_head_);
    if (keeps_draft_head_) write("nextn_predict_layers", 1);
}

void Checkpoint::write_heads() {
    const int n_heads = count("num_attention_heads", 1, Bounds::max_heads);
    alias("num_key_value_heads", "num_attention_heads");
    if (!has("head_dim")) settings_.set(gguf::Entry::number("head_dim", int64_t{count("hidden_size") / n_heads}));
    write("attention.head_count", n_heads);
    write("attention.head_count_kv", count("num_key_value_heads"));
    write("attention.key_length", count("head_dim", 1, Bounds::max_head_size));
    write("attention.value_length", count("head_dim"));
}

void Checkpoint::write_experts() {
    alias("num_local_experts", "num_experts");
    alias("num_local_experts", "n_routed_experts");
    write("expert_count", count("num_local_experts", 1, Bounds::max_experts));
    write("expert_used_count", count("num_experts_per_tok"));
    if (has("moe_intermediate_size")) write("expert_feed_forward_length", count("moe_intermediate_size"));
}

void Checkpoint::write_token_types(int count) {
    metadata_.set(gguf::Entry::number("tokenizer.ggml.token_type_count", static_cast<uint32_t>(count)));
}

bool Checkpoint::classifies() const {
    return has("architectures") && texts("architectures").front().ends_with("ForSequenceClassification");
}

// The converter adds the settings of the sentence-transformers modules that follow a model.
void Checkpoint::write_pooling_and_labels() {
    if (classifies()) {
        std::vector<std::string> labels;
        for (int i = 0; has(concat("id2label.", i)); ++i) labels.push_back(text(concat("id2label.", i)));
        assume({{"num_labels", 2}});
        const int n_unnamed = labels.empty() ? count("num_labels", 1, 1 << 16) : 0;
        for (int i = 0; i < n_unnamed; ++i) labels.push_back(concat("LABEL_", i));
        metadata_.set({architecture + ".classifier.output_labels", gguf::ValueType::string, true, {}, labels});
        write("pooling_type", static_cast<int>(Pooling::rank));
    } else if (has("sentence_transformers.pooling_mode")) {
        const std::string mode = text("sentence_transformers.pooling_mode");
        if (mode != "mean" && mode != "cls" && mode != "lasttoken") refuse(concat("the pooling ", quote(mode)));
        const Pooling pooling = mode == "mean" ? Pooling::mean : mode == "cls" ? Pooling::first : Pooling::last;
        write("pooling_type", static_cast<int>(pooling));
        // Embedders are mostly saved without a head, for which an untied embedding must not stand in.
        if (!flag("tie_word_embeddings")) write("tied_output", false);
        settings_.set(gguf::Entry::number("tie_word_embeddings", true));
        if (!flag("is_causal", true)) write("attention.causal", false);
    }
}

// Other engines read only a period for some families, so that is written where there is one.
void Checkpoint::write_windows(const std::vector<bool>& sliding) {
    write("attention.sliding_window", count("sliding_window"));
    const auto first_full = std::find(sliding.begin(), sliding.end(), false);
    const int period = first_full == sliding.end() ? 0 : static_cast<int>(first_full - sliding.begin()) + 1;
    for (int i = 0; period > 0 && i < std::ssize(sliding); ++i) {
        if (sliding[i] != ((i + 1) % period != 0)) return write("attention.sliding_window_pattern", sliding);
    }
    write("attention.sliding_window_pattern", period);
}

void Checkpoint::write_local_rope() {
    alias("rope.sliding_attention.rope_theta", "rope_local_base_freq");
    alias("rope.sliding_attention.rope_type", "rope.sliding_attention.type");
    assume("rope.sliding_attention.rope_type", "default");
    if (text("rope.sliding_attention.rope_type") != "default") refuse("RoPE scaling in its windowed layers");
    write("rope.freq_base_swa", real("rope.sliding_attention.rope_theta", 10000));
}

void Checkpoint::write_rope(const std::string& group, int head_size) {
    const auto in_group = [&](const char* name) { return concat(group, ".", name); };
    for (const gguf::Entry& entry : settings_.entries()) {
        if (group == "rope" && entry.key.starts_with("rope.") && entry.key.find('.', 5) != std::string::npos) {
            refuse("RoPE settings for each type of layer");
        }
    }
    for (const char* name : {"rope_theta", "partial_rotary_factor", "original_max_position_embeddings"}) {
        alias(in_group(name), name);
    }
    alias(in_group("rope_type"), in_group("type"));
    alias(in_group("original_max_position_embeddings"), "max_position_embeddings");
    assume({{in_group("rope_theta"), 10000}});

    const float share = has(in_group("partial_rotary_factor")) ? real(in_group("partial_rotary_factor")) : 1;
    if (share > 1) reject(in_group("partial_rotary_factor"), "at most 1");
    if (head_size == 0) head_size = count("head_dim", 1, Bounds::max_head_size);
    const int dimensions = static_cast<int>(static_cast<float>(head_size) * share);
    write("rope.dimension_count", dimensions);
    write("rope.freq_base", real(in_group("rope_theta")));

    const std::string kind = has(in_group("rope_type")) ? text(in_group("rope_type")) : "default";
    if (kind == "linear") {
        write("rope.scaling.type", "linear");
        write("rope.scaling.factor", real(in_group("factor")));
    } else if (kind == "llama3") {
        write_llama3_rope(group, dimensions);
    } else if (kind == "proportional") {
        write_proportional_rope(group, head_size, dimensions);
    } else if (kind == "longrope" || has(in_group("long_factor"))) {
        write_long_rope(group, dimensions);
    } else if (kind == "yarn") {
        write_yarn(group);
    } else if (kind != "default" && kind != "mrope") {
        refuse(concat("the RoPE scaling ", quote(kind)));
    }
}

// Each frequency is divided: by 1 if it is fast, by `factor` if it is slow, and by a blend between.
void Checkpoint::write_llama3_rope(const std::string& group, int dimensions) {
    const auto setting = [&](const char* name) -> double { return real(concat(group, ".", name)); };
    const double low = setting("low_freq_factor"), high = setting("high_freq_factor");
    if (high < low) reject(group + ".high_freq_factor", "at least low_freq_factor");
    std::vector<float> divisors;
    for (double i = 0; i < dimensions; i += 2) {
        const double frequency = std::pow(setting("rope_theta"), -i / dimensions);
        const double turns = setting("original_max_position_embeddings") * frequency / (2 * std::numbers::pi);
        const double kept = high > low ? std::clamp((turns - low) / (high - low), 0.0, 1.0) : turns > low;
        divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / setting("factor"))));
    }
    constant(role::rope_divisors, divisors);
}

// The whole head is paired, and a vast divisor holds the slower pairs still.
void Checkpoint::write_proportional_rope(const std::string& group, int head_size, int dimensions) {
    std::vector<float> divisors(head_size / 2, 1e30f);
    std::fill_n(divisors.begin(), dimensions / 2, real(group + ".factor", 1));
    write("rope.dimension_count", head_size);
    constant(role::rope_divisors, divisors);
}

void Checkpoint::write_yarn(const std::string& group) {
    const auto in_group = [&](const char* name) { return concat(group, ".", name); };
    const int original = count(in_group("original_max_position_embeddings"));
    const float factor = has(in_group("factor")) ? real(in_group("factor"))
                                                 : real("max_position_embeddings") / static_cast<float>(original);
    write("rope.scaling.type", "yarn");
    write("rope.scaling.factor", factor);
    write("rope.scaling.original_context_length", original);
    if (has(in_group("beta_fast"))) write("rope.scaling.yarn_beta_fast", real(in_group("beta_fast")));
    if (has(in_group("beta_slow"))) write("rope.scaling.yarn_beta_slow", real(in_group("beta_slow")));
    if (!flag(in_group("truncate"), true)) write("rope.scaling.yarn_truncate", false);

    const auto growth = [&](float rate) { return 1 + 0.1f * rate * std::log(std::max(factor, 1.0f)); };
    const float rate = real(in_group("mscale"), 0), rate_of_all = real(in_group("mscale_all_dim"), 0);
    if (has(in_group("attention_factor"))) {
        write("rope.scaling.attn_factor", real(in_group("attention_factor")) / growth(1));
    } else if (rate > 0 && rate_of_all > 0) {
        write("rope.scaling.yarn_log_multiplier", rate_of_all);
        if (rate != rate_of_all) write("rope.scaling.attn_factor", growth(rate) / growth(rate_of_all));
    }
}

void Checkpoint::write_long_rope(const std::string& group, int dimensions) {
    const auto in_group = [&](const char* name) { return concat(group, ".", name); };
    for (const auto& [name, role] :
         {std::pair{"long_factor", role::long_rope_divisors}, {"short_factor", role::short_rope_divisors}}) {
        const std::vector<float> divisors = reals(in_group(name));
        if (std::ssize(divisors) != dimensions / 2) reject(in_group(name), concat(dimensions / 2, " numbers"));
        constant(role, divisors);
    }
    const float original = real(in_group("original_max_position_embeddings"));
    const float factor =
        has(in_group("factor")) ? real(in_group("factor")) : real("max_position_embeddings") / original;
    write("rope.scaling.original_context_length", count(in_group("original_max_position_embeddings")));
    write("rope.scaling.attn_factor", has(in_group("attention_factor"))
                                          ? real(in_group("attention_factor"))
                                          : std::sqrt(1 + std::log(std::max(factor, 1.0f)) / std::log(original)));
}

} // namespace llama
