#pragma once

#include "graph/backend.h"

namespace llama::cpu {

// Vector kernels on a thread pool. A token's results are the same bits however the work is batched or shared out.
const Backend& backend();

} // namespace llama::cpu
