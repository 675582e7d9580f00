// Which encoders there are. Each file in families/ returns its own from family_NAME::families().
#pragma once

#include "media/encoder.h"

namespace llama::media {

// Null if the file has no encoder of the kind. Throws if it has one that is not supported.
const EncoderFamily* family_of(const ArchitectureKeys& keys, Modality modality);
// Null if checkpoints of the type have no projector that converts.
const EncoderFamily* family_for_checkpoint(std::string_view model_type);

bool is_projector(const gguf::Metadata& metadata);
// The metadata of a checkpoint's projector, and the tensors of a projector with such metadata.
gguf::Metadata convert_projector(Checkpoint& checkpoint);
std::vector<TensorSpec> layout_of_projector(const gguf::File& file);

} // namespace llama::media
