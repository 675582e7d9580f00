// What an architecture is written against: a residual stream that blocks add to, layer by layer.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "model/hyperparameters.h"
#include "model/weight_source.h"

namespace llama {

// A graph that starts after layer 0 takes hidden states in, and one that ends early gives them out.
struct LayerRange {
    int begin;
    int end;
};

class Decoder;

class Layer {
public:
    Layer(Decoder& owner, int number) : decoder(owner), index(number) {}

    // Adds a block of model/blocks.h to the residual stream.
    void add(const auto& block) const { block.build(*this); }
    bool has_experts() const;

    // For blocks to build with.
    Value normed(const Role& gain) const;
    Linear linear(const Role& role, int rotary_rows = 0) const;
    // stream += the decoder's residual scale * output(in)
    void project_onto_stream(Value in, Linear output) const;

    Decoder& decoder;
    const int index;
};

class Decoder {
public:
    Decoder(const ArchitectureKeys& metadata, const Hyperparameters& hyperparameters, WeightSource& weights,
            LayerRange range)
        : keys(metadata), sizes(hyperparameters), weights_(weights), range_(range) {}

    // An architecture calls these three in turn.
    void embed(float scale = 1);
    std::vector<Layer> layers();
    void predict(float scale = 1);

    // Made on first use, and shared by all layers.
    Value rope_angles();

    const ArchitectureKeys& keys;
    const Hyperparameters& sizes;
    float residual_scale = 1;

    Graph graph;
    Value stream;

private:
    friend class Layer;

    const Weight* weight(const Role& role, bool optional = false, int layer = 0);
    Value normed(const Role& gain, int layer = 0);
    Value outputs_of(Value value);

    WeightSource& weights_;
    LayerRange range_;
    const Weight* embedding_ = nullptr;
    Value rope_angles_;
};

} // namespace llama
