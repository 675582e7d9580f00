#include "quant/codebooks.h"

namespace llama::codebooks {

#include "quant/codebook_entries.inc"

} // namespace llama::codebooks
