#pragma once

#include <mutex>

#include "base/digest.h"
#include "base/object_mutex.h"
#include "media/encoder.h"
#include "text/vocab.h"

namespace llama::media {

// An mmproj file's encoders. Its weights are taken in at first use, so they cost nothing to those who send only text.
// Threads may share it.
class Projector {
public:
    Projector(gguf::File file, bool check_values);

    // Null if it has none. Then `lack` says why.
    const Encoder* encoder(Modality modality) const { return side(modality).encoder.get(); }
    const std::string& lack(Modality modality) const { return side(modality).lack; }
    // It differs from file to file.
    const Digest& identity() const { return identity_; }

    // What its weights and a usual input would take of a GPU: the largest size_t, if none can run it.
    size_t bytes_on_gpu() const;
    // Throws unless it is for a model with these tokens and this width.
    void require_fit(const Vocab& vocab, int input_width) const;
    // It must come before residence().
    void attach(const Backend& backend, LoadOptions options);
    // Throws if the file has changed.
    const Residence& residence() const;

private:
    struct Side {
        std::unique_ptr<Builder> builder;
        std::unique_ptr<Encoder> encoder;
        std::string lack;
    };

    const Side& side(Modality modality) const { return sides_[static_cast<int>(modality)]; }

    const gguf::File file_;
    FileWeights weights_;
    std::array<Side, 2> sides_;
    Graph all_ops_; // of all the stages, which tell a backend what weights there are. It cannot run
    Digest identity_;
    const Backend* backend_ = nullptr;
    LoadOptions options_;
    mutable ObjectMutex mutex_;
    mutable std::unique_ptr<Residence> residence_;
};

} // namespace llama::media
