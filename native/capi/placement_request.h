#pragma once

#include <llama.h>

#include "backends/placement/placement.h"

namespace llama::capi {

// It loads no driver unless weights are to go to a GPU, or one is named.
placement::Request placement_request(const llama_model_params& params);

} // namespace llama::capi
