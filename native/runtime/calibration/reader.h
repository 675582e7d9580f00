// Runs a model over chunks of text one layer at a time, straight from its file, so that only that layer's weights and
// inputs are ever in memory. A model that cannot be cut between its layers counts here as a single one.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "model/model.h"
#include "quant/feedback/workers.h"

namespace llama {

// Chunks of one length, and their hidden states before some layer.
struct Passage {
    std::vector<int32_t> tokens;
    std::vector<float> hidden = {}; // empty before the first

    size_t width() const { return hidden.size() / tokens.size(); }
};

struct EncodedTensor {
    Type type;
    Buffer bytes;
};

// By the name of the tensor that each stands in for.
using Replacements = std::map<std::string, const EncodedTensor*>;

class Reader {
public:
    // The file and the workers must outlive it.
    Reader(const gguf::File& file, int chunk_size, Workers& workers);

    int chunk_size() const { return chunk_size_; }
    int n_layers() const { return static_cast<int>(layers_.size()); }
    // Whether the results are logits, and not an encoder's or a classifier's embeddings.
    bool predicts() const { return decodes() && model_.whole().n_classes == 0 && model_.whole().result; }
    // The first layer includes what comes before it, and the last what comes after.
    std::span<const UsedWeight> weights_in(int layer) const { return layers_[layer].weights; }
    bool is_looked_up(const std::string& tensor) const { return tables_.contains(tensor); }

    // Takes the passage through a layer. Nothing is left of it after the last.
    void advance(Passage& passage, int layer, const Replacements& replacements = {},
                 const InputObserver& observe = {}) const;

    // The last layer's results for the end of each chunk.
    struct Results {
        size_t width;
        std::vector<float> rows;
    };
    Results finish(const Passage& passage, const Replacements& replacements = {}) const;

    // Lets go of the file's pages.
    void release(int layer) const;

private:
    struct Part {
        LayerRange range;
        std::vector<UsedWeight> weights;
    };

    struct Pass {
        int layer;
        const Replacements& replacements;
        const InputObserver& observe;
        int first_wanted; // in each chunk
        bool keeps_results;
    };

    bool decodes() const { return !model_.whole().ops_of(Stage::decoder).empty(); }
    static std::vector<Part> cut(const Model& model);
    Results run(const Passage& passage, const Pass& pass) const;
    gguf::File replaced(const Replacements& replacements) const;
    [[noreturn]] void blame_weights(int layer) const;

    const gguf::File& file_;
    const int chunk_size_;
    Workers& workers_;
    const int n_vocab_;
    const Model model_;
    const std::vector<Part> layers_;
    std::set<std::string> tables_;
};

} // namespace llama
