#include "quant/encode/codebook.h"

namespace llama {

Encoder codebook_encoder_for(Type) { return nullptr; }

} // namespace llama
