#pragma once

#include "graph/backend.h"

namespace llama::reference {

// Every op in plain scalar code, with sums in double and no quantized activations: the oracle for other backends.
const Backend& backend();

} // namespace llama::reference
