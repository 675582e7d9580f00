#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "backends/placement/placement.h"
#include "base/object_mutex.h"
#include "gguf/file.h"
#include "model/decoder.h"

namespace llama {

// A file's weights, checked against their architecture and loaded on devices. Threads may share it.
class Model {
public:
    // The file must outlive the model, which has no placement and no residence until it is loaded.
    Model(const gguf::File& file, int n_tokens);
    void load(placement::Request request, const LoadOptions& options, bool check_values);
    // Both at once.
    Model(const gguf::File& file, int n_tokens, placement::Request request, const LoadOptions& options,
          bool check_values)
        : Model(file, n_tokens) {
        load(std::move(request), options, check_values);
    }

    const std::string& architecture() const { return keys_.architecture(); }
    const Hyperparameters& sizes() const { return sizes_; }
    // The graph of the whole model, with its own settings.
    const Graph& whole() const { return whole_; }
    const placement::Placement& placement() const { return *placement_; }
    const Residence& residence() const { return placement_->residence(); }
    // With the multi-token head's weights too, which are taken in at the first call. Throws if none can run.
    const Residence& residence_of_draft_head() const;

    // Throws if the model still reads its file, and that has changed.
    void check_source() const;

    // `sizes` may differ from the model's own in its RoPE settings and n_ctx.
    Graph graph(const Hyperparameters& sizes, LayerRange range) const;

private:
    void find_draft_head();

    ArchitectureKeys keys_;
    Hyperparameters sizes_;
    mutable FileWeights weights_;
    Graph whole_;
    std::optional<placement::Placement> placement_;
    std::set<const MappedFile*> needed_sources_;
    std::optional<Graph> draft_head_;
    std::string why_no_draft_head_;
    mutable ObjectMutex draft_mutex_;
    mutable std::unique_ptr<Residence> draft_residence_;
};

} // namespace llama
