#include "model/blocks/recurrent.h"

#include <algorithm>

#include "base/error.h"

namespace llama {

using Limits = Hyperparameters;

StateSizes StateSizes::read(const ArchitectureKeys& keys, bool has_heads) {
    const StateSizes sizes{
        .n_taps = keys.count("ssm.conv_kernel", 1, max_taps),
        .inner_size = keys.count("ssm.inner_size", 1, Limits::max_width),
        .key_size = keys.count("ssm.state_size", 1, Limits::max_head_size),
        .n_heads = keys.count("ssm.time_step_rank", 1, Limits::max_heads),
        .n_groups = has_heads ? keys.count("ssm.group_count", 1, Limits::max_heads) : 1,
    };
    if (has_heads && (sizes.inner_size % sizes.n_heads != 0 || sizes.n_heads % sizes.n_groups != 0)) {
        fail(Status::bad_format, "ssm.inner_size (", sizes.inner_size, ") must be a multiple of ssm.time_step_rank (",
             sizes.n_heads, "), and that of ssm.group_count (", sizes.n_groups, ")");
    }
    return sizes;
}

void StateSizes::write(Checkpoint& checkpoint, bool has_heads) const {
    checkpoint.write("ssm.conv_kernel", n_taps);
    checkpoint.write("ssm.inner_size", inner_size);
    checkpoint.write("ssm.state_size", key_size);
    checkpoint.write("ssm.time_step_rank", n_heads);
    if (has_heads) checkpoint.write("ssm.group_count", n_groups);
}

void write_attending_layers(Checkpoint& checkpoint, const std::vector<bool>& attends) {
    std::vector<int> counts;
    for (const bool attending : attends) counts.push_back(attending ? checkpoint.count("num_key_value_heads") : 0);
    checkpoint.write("attention.head_count_kv", counts);
}

std::vector<bool> attending_layers(const Checkpoint& checkpoint, const std::vector<std::string_view>& attention_types,
                                   const std::vector<std::string_view>& recurrent_types) {
    std::vector<bool> attends = checkpoint.layers_of_type(attention_types.front());
    for (size_t i = 0; const std::string& type : checkpoint.texts("layer_types")) {
        const bool attending = attends[i++] = std::ranges::count(attention_types, type) > 0;
        if (!attending && std::ranges::count(recurrent_types, type) == 0) {
            checkpoint.refuse(concat("a layer of the type ", quote(type)));
        }
    }
    return attends;
}

void write_without_attention(Checkpoint& checkpoint) {
    checkpoint.assume({{"max_position_embeddings", 1 << 20}});
    checkpoint.write_sizes();
    checkpoint.write("context_length", 1 << 20);
    checkpoint.write("attention.head_count", 0);
}

} // namespace llama
