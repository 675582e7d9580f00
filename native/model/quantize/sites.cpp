#include "model/quantize/sites.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <map>
#include <set>

#include "base/error.h"
#include "model/architecture.h"

namespace llama {
namespace {

using enum QuantRole;

// By a piece of the name in GGUF's conventions. The first that fits wins.
constexpr std::pair<std::string_view, QuantRole> roles_by_name[] = {
    // Small and sensitive, or read by operations that take only floats.
    {"norm", exact},
    {"ffn_gate_inp", exact},
    {"conv", exact},
    {"pos_embd", exact},
    {"position_embd", exact},
    {"patch_embd", exact},
    {"token_types", exact},
    {"_rel_", exact},
    {"rel_pos", exact},
    {"altup", exact},
    {"laurel", exact},
    {"per_layer_model_proj", exact},
    // Of RWKV's time mixing, only the five large matrices are quantized.
    {"time_mix_key", other},
    {"time_mix_value", other},
    {"time_mix_receptance", other},
    {"time_mix_gate", other},
    {"time_mix_output", other},
    {"time_mix_", exact},

    {"token_embd.", embedding},
    {"attn_q.", query},
    {"attn_k.", key},
    {"attn_v.", value},
    {"attn_qkv.", value},
    {"attn_kv_b.", value},
    {"attn_output.", attention_output},
    {"ffn_gate", gate},
    {"ffn_up", up},
    {"ffn_down", down},
};

QuantRole guess_role(const gguf::TensorInfo& tensor) {
    const bool is_matrix = tensor.shape[1] * tensor.shape[2] > 1 && tensor.shape[3] == 1;
    if (!is_matrix || !tensor.name.ends_with(".weight")) return exact;
    if (tensor.name == "output.weight") return output;
    for (const auto& [piece, role] : roles_by_name) {
        if (tensor.name.find(piece) != std::string::npos) return role;
    }
    return other;
}

// Empty for a model that cannot be run here, which can be quantized all the same. A tensor of another shape than
// its architecture states is left out, as its name alone does not make it a matrix.
std::map<std::string, QuantRole> stated_roles(const gguf::File& model) {
    std::map<std::string, QuantRole> roles;
    try {
        for (const TensorSpec& spec : layout_of(model)) {
            const gguf::TensorInfo* tensor = model.find_tensor(spec.name);
            const std::array<int64_t, 4> shape{spec.shape[0], spec.shape[1], spec.shape[2], 1};
            if (tensor && tensor->shape == shape) roles.emplace(spec.name, spec.quant_role);
        }
    } catch (const Error& error) {
        if (error.status() != Status::unsupported && error.status() != Status::bad_format) throw;
    }
    return roles;
}

// -1 outside the layers.
int layer_of(std::string_view name) {
    constexpr std::string_view prefix = "blk.";
    int layer = -1;
    if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), layer);
    return layer;
}

// Some architectures state a count for each layer, with 0 where it does not apply.
int64_t largest_count(const gguf::Metadata& metadata, const std::string& key) {
    const gguf::Entry* entry = metadata.find(key);
    if (!entry || entry->count() == 0) return 0;
    return entry->is_array ? std::ranges::max(*metadata.integers(key)) : *metadata.integer(key);
}

} // namespace

std::vector<TensorSite> tensor_sites(const gguf::File& model, bool calibrated) {
    const ArchitectureKeys keys(model.metadata);
    const auto count = [&](const char* name) { return largest_count(model.metadata, keys.full_name(name)); };
    const int64_t key_heads = count("attention.head_count_kv");
    const TensorSite common{.n_experts = count("expert_count"),
                            .heads_per_key = key_heads > 0 ? count("attention.head_count") / key_heads : 1,
                            .calibrated = calibrated};
    const auto stated = stated_roles(model);
    const bool tied = !model.find_tensor("output.weight");
    const int n_blocks = keys.count("block_count", 0, Hyperparameters::max_layers, 0);
    const int n_draft_layers = keys.count("nextn_predict_layers", 0, Hyperparameters::max_layers, 0);
    const int first_draft_layer = n_blocks > n_draft_layers && n_draft_layers > 0 ? n_blocks - n_draft_layers : INT_MAX;

    std::vector<TensorSite> sites;
    std::map<QuantRole, std::set<int>> layers;
    for (const gguf::TensorInfo& tensor : model.tensors()) {
        TensorSite& site = sites.emplace_back(common);
        const auto known = stated.find(tensor.name);
        site.role = known != stated.end() ? known->second : guess_role(tensor);
        if (tied && tensor.name == "token_embd.weight" && site.role == embedding) site.role = output;
        if (!info(tensor.type).decode || tensor.size == 0) site.role = exact;
        site.columns = tensor.shape[0];
        site.is_expert_bank = tensor.shape[2] > 1;
        const int layer = layer_of(tensor.name);
        site.drafts = layer >= first_draft_layer;
        if (!site.drafts) layers[site.role].insert(layer); // so a head changes no other tensor's type
    }
    std::map<QuantRole, std::vector<int>> ordered;
    for (const auto& [role, numbers] : layers) ordered[role].assign(numbers.begin(), numbers.end());
    for (size_t i = 0; i < sites.size(); ++i) {
        const std::vector<int>& peers = ordered[sites[i].role];
        const auto own = std::ranges::lower_bound(peers, layer_of(model.tensors()[i].name));
        sites[i].depth = static_cast<int>(own - peers.begin());
        sites[i].n_layers = static_cast<int>(peers.size()) + sites[i].drafts;
    }
    return sites;
}

} // namespace llama
