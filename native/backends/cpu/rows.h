// The ops that work on each row alone and keep nothing between calls.
#pragma once

#include "backends/cpu/workspace.h"

namespace llama::cpu {

void run(const op::Input& op, const Workspace& workspace);
void run(const op::Lookup& op, const Workspace& workspace);
void run(const op::Norm& op, const Workspace& workspace);
void run(const op::Elementwise& op, const Workspace& workspace);
void run(const op::Arrange& op, const Workspace& workspace);
void run(const op::RopeAngles& op, const Workspace& workspace);

} // namespace llama::cpu
