#include "runtime/calibration/reader.h"

#include <algorithm>
#include <cmath>

#include "backends/registry.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "model/architecture.h"
#include "runtime/context.h"
#include "text/vocab.h"

namespace llama {
namespace {

constexpr int tokens_at_once = 512;
constexpr int most_results = 256; // of a chunk

int vocabulary_size(const gguf::Metadata& metadata) {
    supported_keys(metadata); // An unknown architecture is the better thing to report.
    return Vocab(metadata).size();
}

Model load_in_place(const gguf::File& file, int n_vocab, bool check_values = false) {
    return {file, n_vocab, {find_devices("cpu")}, {.copy = LoadOptions::Copy::never}, check_values};
}

bool all_finite(std::span<const float> values) {
    int finite = 1;
    for (const float value : values) finite &= std::isfinite(value);
    return finite;
}

} // namespace

Reader::Reader(const gguf::File& file, int chunk_size, Workers& workers)
    : file_(file), chunk_size_(chunk_size), workers_(workers), n_vocab_(vocabulary_size(file.metadata)),
      model_(load_in_place(file, n_vocab_)), layers_(cut(model_)) {
    if (const int trained = model_.sizes().n_ctx_train; chunk_size > trained) {
        fail(Status::invalid_argument, "a chunk of ", chunk_size, " tokens is longer than the ", trained,
             " that the model was trained on");
    }
    for (const auto& [weight, use] : weights_of(model_.whole())) {
        if (use.looked_up) tables_.insert(weight->name);
    }
}

std::vector<Reader::Part> Reader::cut(const Model& model) {
    const int n_layers = model.sizes().n_layer;
    const Part whole{{0, n_layers}, weights_of(model.whole())};
    if (model.whole().n_encoder_ops > 0) return {whole};
    try {
        std::vector<Part> parts;
        for (int layer = 0; layer < n_layers; ++layer) {
            const LayerRange range{layer, layer + 1};
            parts.push_back({range, weights_of(model.graph(model.sizes(), range))});
        }
        return parts;
    } catch (const Error& error) {
        if (error.status() != Status::unsupported) throw;
        return {whole};
    }
}

void Reader::advance(Passage& passage, int layer, const Replacements& replacements,
                     const InputObserver& observe) const {
    passage.hidden = run(passage, {layer, replacements, observe, 0, layer + 1 < n_layers()}).rows;
}

Reader::Results Reader::finish(const Passage& passage, const Replacements& replacements) const {
    return run(passage,
               {n_layers() - 1, replacements, {}, std::max(chunk_size_ / 2, chunk_size_ - most_results), true});
}

void Reader::release(int layer) const {
    for (const UsedWeight& used : weights_in(layer)) used.weight->release(used.weight->bytes());
}

Reader::Results Reader::run(const Passage& passage, const Pass& pass) const {
    const gguf::File file = pass.replacements.empty() ? gguf::File() : replaced(pass.replacements);
    const std::unique_ptr<Model> changed(pass.replacements.empty() ? nullptr
                                                                   : new Model(load_in_place(file, n_vocab_)));
    Context context(changed ? *changed : model_, {.n_ctx = chunk_size_,
                                                  .n_ubatch = tokens_at_once,
                                                  .n_threads = workers_.pool.size(),
                                                  .pooling = Pooling::none,
                                                  .layers = layers_[pass.layer].range});
    context.observe = pass.observe;
    context.should_abort = [this] { return workers_.poll(), false; };

    const Graph& graph = context.graph();
    const bool embeds = context.wants_embeddings = !predicts() && pass.layer + 1 == n_layers();
    const int step = decodes() ? tokens_at_once : chunk_size_; // An encoder's tokens all see each other.
    std::vector<int8_t> wanted(chunk_size_);
    std::fill(wanted.begin() + pass.first_wanted, wanted.end(), 1);
    Results results{static_cast<size_t>(embeds ? graph.embedding_width : graph.result.width), {}};
    const size_t n_chunks = passage.tokens.size() / chunk_size_;
    if (pass.keeps_results) results.rows.reserve(n_chunks * (chunk_size_ - pass.first_wanted) * results.width);

    for (size_t chunk = 0; chunk < n_chunks; ++chunk) {
        context.memory().clear(false);
        // Given only the first half, a decoder first repeats what its encoder read, and then has to go on from there.
        if (decodes() && graph.n_encoder_ops > 0) {
            context.encode({.n_tokens = divide_up(chunk_size_, 2), .tokens = &passage.tokens[chunk * chunk_size_]});
        }
        for (int begin = 0; begin < chunk_size_; begin += step) {
            const int end = std::min(begin + step, chunk_size_);
            const size_t at = chunk * chunk_size_ + begin;
            context.decode({.n_tokens = end - begin,
                            .tokens = pass.layer == 0 ? &passage.tokens[at] : nullptr,
                            .vectors = pass.layer == 0 ? nullptr : &passage.hidden[at * passage.width()],
                            .wanted = &wanted[begin]});
            if (end <= pass.first_wanted) continue;
            const std::span rows(embeds ? context.outputs().all_embeddings() : context.outputs().all_logits(),
                                 (end - std::max(begin, pass.first_wanted)) * results.width);
            if (!all_finite(rows)) blame_weights(pass.layer);
            if (pass.keeps_results) results.rows.insert(results.rows.end(), rows.begin(), rows.end());
        }
    }
    return results;
}

gguf::File Reader::replaced(const Replacements& replacements) const {
    gguf::File file;
    for (const gguf::Entry& entry : file_.metadata.entries()) {
        const bool lists_tokens = entry.is_array && entry.key.starts_with("tokenizer."); // slow to copy, and unread
        if (!lists_tokens) file.metadata.set(entry);
    }
    for (gguf::TensorInfo tensor : file_.tensors()) {
        if (const auto found = replacements.find(tensor.name); found != replacements.end()) {
            tensor.type = found->second->type;
            tensor.data = found->second->bytes.data();
            tensor.source = nullptr;
        }
        file.add_tensor(std::move(tensor));
    }
    return file;
}

void Reader::blame_weights(int layer) const {
    load_in_place(file_, n_vocab_, true); // This names a weight that is not finite, if there is one.
    fail(Status::bad_format, "layer ", layer, " gives values that are not finite: the weights are damaged");
}

} // namespace llama
