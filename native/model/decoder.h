// What an architecture is written against: a residual stream that blocks add to, layer by layer.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "model/hyperparameters.h"
#include "model/weight_source.h"

namespace llama {

// A graph that starts after layer 0 takes hidden states in, and one that ends early gives them out.
struct LayerRange {
    int begin;
    int end;

    // The first layer after the model's own. It takes tokens and hidden states together, and gives logits.
    static LayerRange of_draft_head(const Hyperparameters& sizes) { return {sizes.n_layer, sizes.n_layer + 1}; }
    bool is_draft_head(const Hyperparameters& sizes) const { return end > sizes.n_layer; }
};

// Where a block's result goes: residual + scale * result. A block folds this into its last op.
struct Onto {
    Value residual = {};
    float scale = 1;
};

// The norms around a block. Null: none.
struct Norms {
    const Role* before;
    const Role* after = nullptr;
};

struct NormOptions {
    int size = 0;      // of each group, and of the gain. 0: the whole row
    float epsilon = 0; // 0: the model's
    Value residual = {};
};

enum class Need { required, optional };

class Decoder;

// Finds one layer's tensors, and adds ops that use them.
class Layer {
public:
    Layer(Decoder& owner, int number);

    // Adds a block to the residual stream. A block has `Value apply(layer, in, onto)`, and names its usual `norm`.
    template <class Block>
    void add(const Block& block, Norms norms = {Block::norm}) const;

    bool has(const Role& role) const;
    const Weight* weight(const Role& role, const Shape& shape, Need need = Need::required) const;
    const Weight* bias(const Role& role, const Shape& shape, Need need = Need::required) const;
    // A matrix or a bank, with its bias if it has one. Conversion takes `steps` after each one's recipe.
    Linear linear(const Role& role, const Shape& shape, const std::string& steps = {}) const;
    // Lets a file hold the role's tensors in this layer, though they have no use.
    void ignore(const Role& role) const;

    // Null: with no gain.
    Value norm(const Role* gain, Value in, NormOptions options = {}) const;
    Value project(const Role& role, Value in, int rows, Onto onto = {}, Activation activation = Activation::none) const;

    Decoder& decoder;
    Graph& graph;
    const int index; // -1 outside the layers
    const LayerSizes sizes;

private:
    const Weight* find(const Role& role, TensorSpec::Part part, const Shape& shape, Need need,
                       const std::string& steps = {}) const;
};

class Decoder {
public:
    // logits = cap * tanh(scale * head(norm(stream)) / cap), or with no cap, scale * head(norm(stream)).
    struct Head {
        float scale = 1;
        float cap = 0;
        const Role* norm = &role::output_norm;
    };

    Decoder(const ArchitectureKeys& metadata, const Hyperparameters& hyperparameters, WeightSource& source,
            LayerRange layer_range)
        : keys(metadata), sizes(hyperparameters), weights(source), range(layer_range) {}

    // An architecture calls these three in turn.
    void embed(float scale = 1);
    std::vector<Layer> layers();
    void predict(Head head);
    void predict() { predict(Head{}); }

    // For the tensors that belong to no layer.
    Layer outside() { return {*this, -1}; }
    // Made on first use, and shared by all layers. Absent if nothing turns.
    Value angles(const Rope& rope);
    // Adds a learned vector for each position to the embeddings.
    void add_positions();
    // predict() gives the classifier's scores in place of logits, if there is one.
    bool has_classifier();
    void classify(Value hidden);
    // Hands out `hidden` as the model's embeddings.
    void emit(Value hidden);
    // Makes the ops so far the graph's encoder.
    void end_encoder();

    const ArchitectureKeys& keys;
    const Hyperparameters& sizes;
    WeightSource& weights;
    const LayerRange range;

    float residual_scale = 1;
    bool centred_norms = false; // LayerNorm, which may have a bias, and not RMSNorm

    Graph graph;
    Value stream;
    std::map<int, int> cache_of_layer;

private:
    void join_tokens_to_stream(float scale);
    void predict_draft();
    Value logits(Value hidden, Head head);
    std::span<const float> rope_divisors(const Rope& rope);

    const Weight* embedding_ = nullptr;
    std::vector<std::pair<Rope, Value>> angles_;
};

template <class Block>
void Layer::add(const Block& block, Norms norms) const {
    const Value stream = decoder.stream, in = norms.before ? norm(norms.before, stream) : stream;
    decoder.stream = norms.after ? norm(norms.after, block.apply(*this, in, {}), {.residual = stream})
                                 : block.apply(*this, in, {stream, decoder.residual_scale});
}

} // namespace llama
