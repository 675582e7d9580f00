// Converts the towers of Qwen2-VL, Qwen2.5-VL and Qwen3-VL.
#pragma once

#include "model/checkpoint.h"

namespace llama::media::qwen {

void convert_2(Checkpoint& checkpoint);
void convert_25(Checkpoint& checkpoint);
void convert_3(Checkpoint& checkpoint);

} // namespace llama::media::qwen
