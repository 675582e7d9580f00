#pragma once

#include <vector>

#include "gguf/file.h"
#include "memory/byte_stream.h"
#include "model/adapter.h"

namespace llama {

// Of a model's settings, its vocabulary and samples of every tensor. Its name and chat template do not count.
uint32_t digest_of(const gguf::File& model);

// All that gives a context's memory its meaning. A saved state loads only where this is the same.
struct Fingerprint {
    uint32_t model = 0;
    uint32_t adapters = 0; // a digest of the LoRA adapters in use and their scales. 0: there are none
    uint32_t layout = 0;   // of the caches and the state
    Type key_type = Type::f16;
    Type value_type = Type::f16;
    std::vector<float> rope; // the magnitude and frequencies of each distinct RoPE

    static Fingerprint of(uint32_t model_digest, const Graph& graph, std::span<const ScaledAdapter> adapters);
    static Fingerprint read(ByteReader& in);
    void write(ByteWriter& out) const;
    // Throws, naming what differs.
    void require_same(const Fingerprint& saved) const;
};

} // namespace llama
