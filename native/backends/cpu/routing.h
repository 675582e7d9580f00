// The ops around a bank of experts: choosing some for each token, and adding up their results.
#pragma once

#include "backends/cpu/workspace.h"

namespace llama::cpu {

void run(const op::Route& op, const Workspace& workspace);
void run(const op::MixExperts& op, const Workspace& workspace);

} // namespace llama::cpu
