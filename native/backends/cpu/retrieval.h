#pragma once

#include "backends/cpu/workspace.h"

namespace llama::cpu {

// Runs op::ChooseBlocks. It turns a sequence's cached keys into floats once, for all of the run's tokens.
class BlockChooser {
public:
    void run(const op::ChooseBlocks& op, const Workspace& workspace);

private:
    Buffer keys_; // one sequence's, as floats
};

void run(const op::NgramLookup& op, const Workspace& workspace);
void run(const op::Affinity& op, const Workspace& workspace);

} // namespace llama::cpu
