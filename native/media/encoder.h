#pragma once

#include <memory>
#include <string>
#include <variant>

#include "media/builder.h"
#include "media/image.h"
#include "media/runner.h"
#include "media/sound.h"
#include "model/checkpoint.h"

namespace llama::media {

// Vectors that are encoded together, such as a tile's.
struct Part {
    int n_vectors;
    size_t source_bytes;                      // that `encode` holds
    std::function<Rows(Runner&)> encode;      // It owns its pixels or samples.
    int columns = 0;                          // if they form a grid that a multi-section RoPE follows
    Lookahead lookahead = Lookahead::nowhere; // in the language model

    bool sees_ahead() const { return lookahead != Lookahead::nowhere; }
};

// What stands for an image or a sound in a prompt. In its text, a control token's name is that token.
using Outline = std::vector<std::variant<std::string, Part>>;

// One family's way from pixels or samples to vectors. Immutable, so threads may share it.
class Encoder {
public:
    virtual ~Encoder() = default;
    // An encoder has one of these. With a `max_vectors` above 0 it keeps to that, or comes as near as it can.
    virtual Outline outline(ImageView, int /*max_vectors*/) const { return {}; }
    virtual Outline outline(Sound) const { return {}; }

    std::string marker;          // what chat templates write where the outline goes
    std::string padding;         // plain text for both sides of it, which is tokenized with its neighbours
    bool marker_is_token = true; // or several, of every model that it was made for
    int width = 0;               // of the vectors
    int usual_rows = 0;          // that a stage takes at once, for a GPU to keep room for
};

struct EncoderFamily {
    const char* projector_type;
    Modality modality;
    std::vector<std::string_view> model_types; // the checkpoints that convert to it
    std::unique_ptr<Encoder> (*build)(Builder&);
    // Only the tensors that one of its renames matches are the projector's. Their names have lost any "model.".
    void (*convert)(Checkpoint&);
    bool has_layers = true; // of a transformer
};

template <class Specific>
std::unique_ptr<Encoder> build(Builder& builder) {
    return std::make_unique<Specific>(builder);
}

} // namespace llama::media
