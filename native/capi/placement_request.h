#pragma once

#include <llama.h>

#include "backends/placement/placement.h"

namespace llama::capi {

placement::Demand demand_of(const llama_context_params& params);

// It loads no driver unless weights are to go to a GPU, or one is named.
placement::Request placement_request(const llama_model_params& params);

} // namespace llama::capi
