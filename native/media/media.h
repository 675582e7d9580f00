#pragma once

#include <atomic>
#include <mutex>

#include "base/object_mutex.h"
#include "media/projector.h"
#include "text/vocab.h"

namespace llama::media {

// An image or a sound, as tokens for a prompt. The ids of its vectors are negative and follow from its content, so
// whatever compares prompts also compares media. Each part is encoded when it is first read. Threads may share it.
class Media {
public:
    static constexpr int max_tokens = 1 << 20;

    struct Stretch {
        int first; // among the tokens
        Part part;

        int end() const { return first + part.n_vectors; }
    };

    // The projector must outlive it.
    Media(const Projector& projector, const Vocab& vocab, ImageView image, int max_vectors);
    Media(const Projector& projector, const Vocab& vocab, Sound sound);

    static bool is_vector(Token token) { return token < no_token; }

    std::span<const Token> tokens() const { return tokens_; }
    std::span<const Stretch> stretches() const { return stretches_; }
    // The one that a token is in, or null.
    const Stretch* stretch_at(int64_t index) const;
    const Rows& vectors(const Stretch& stretch, Runner& runner) const;
    int n_vectors() const;
    int n_encoded() const { return n_encoded_; }
    // The most that it will hold from now on: each part's pixels or samples until it is encoded, and then its vectors.
    size_t n_bytes() const { return n_bytes_; }

    const Projector& projector;

private:
    void take(Outline outline, int width, const Vocab& vocab, const Digest& content);

    std::vector<Token> tokens_;
    mutable ObjectMutex mutex_;
    mutable std::vector<Stretch> stretches_; // Encoding lets go of a part's function.
    mutable std::vector<Rows> vectors_;
    mutable std::atomic<int> n_encoded_ = 0;
    mutable std::atomic<size_t> n_bytes_ = 0;
};

} // namespace llama::media
