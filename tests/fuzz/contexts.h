// Short forms of the calls that several targets make.
#pragma once

#include <span>

#include "target.h"

namespace llama::fuzz {

using Tokens = std::vector<llama_token>;

llama_model_params model_params();
llama_context_params context_params();

// A file that must load, for as long as the process runs.
llama_model* sound_model(const std::filesystem::path& path, llama_model_params params = model_params());

int vocabulary_size(const llama_model* model);
Tokens some_tokens(const llama_model* model, int count);

// Continues a sequence, or with llama_encode gives it its input. It returns whether that succeeded.
bool feed(llama_context* context, Tokens tokens, llama_seq_id seq = 0,
          int32_t (*call)(llama_context*, llama_batch) = llama_decode);

// A copy, so that AddressSanitizer checks them all. Empty if the latest batch has none.
std::vector<float> last_logits(llama_context* context);

// But for which of the many NaNs each has.
bool same_bits(std::span<const float> first, std::span<const float> second);

// Of one sequence, or of the whole context for -1. Empty on failure.
std::string state_of(llama_context* context, llama_seq_id seq = -1, llama_state_seq_flags flags = 0);
bool restore(llama_context* context, std::string_view state, llama_seq_id seq = -1, llama_state_seq_flags flags = 0);

} // namespace llama::fuzz
