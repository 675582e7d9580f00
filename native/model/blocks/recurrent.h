// What the recurrent blocks share.
#pragma once

#include <algorithm>

#include "model/checkpoint.h"
#include "model/decoder.h"

namespace llama {

// Appends a convolution, with a state of its own.
inline Value add_convolution(Graph& graph, op::Convolve convolve) {
    // Even with one tap, so that sequences have a state page.
    convolve.state = graph.memory.add_state(std::max<size_t>(convolve.span(), 1) * convolve.in.width);
    return graph.add(convolve, convolve.in.width);
}

// Appends a scan, with a state of its own.
template <class Scan>
Value add_scan(Graph& graph, Scan scan) {
    scan.heads.state = graph.memory.add_state(scan.heads.state_floats());
    return graph.add(scan, scan.heads.values.width);
}

// The sizes under `ssm.`, which Mamba and Gated DeltaNet both use.
struct StateSizes {
    static constexpr int max_taps = 64;

    int n_taps;
    int inner_size; // of all the values
    int key_size;
    int n_heads; // for Mamba 1, the rank of the steps' projection
    int n_groups = 1;

    static StateSizes read(const ArchitectureKeys& keys, bool has_heads);
    void write(Checkpoint& checkpoint, bool has_heads) const;
};

// Writes attention.head_count_kv by layer, with 0 for those that do not attend.
void write_attending_layers(Checkpoint& checkpoint, const std::vector<bool>& attends);

// Which layers attend, by `layer_types`. Refuses a type that is in neither list.
std::vector<bool> attending_layers(const Checkpoint& checkpoint, const std::vector<std::string_view>& attention_types,
                                   const std::vector<std::string_view>& recurrent_types);

// The sizes of a model that has no attention, and so no limit on its length.
void write_without_attention(Checkpoint& checkpoint);

} // namespace llama
