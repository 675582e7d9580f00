#pragma once

#include "target.h"

namespace llama::fuzz {

// One call, or a few that go together: on weight types, GGUF headers, paths, routes, metadata or tokens.
void call_without_context(const llama_model* model, Choices& choose);

} // namespace llama::fuzz
