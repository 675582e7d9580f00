#include "basics.h"

KERNEL(copy_cells, CopyArguments) {
    for (uint i = group.x * 128 + thread; i < args.n_cells; i += args.n_threads) {
        const Address offset = Address(i) * cell_bytes; // A batch's logits may take more than an index can reach.
        uint4 cell = uint4(0);
        if (args.from != 0) cell = ((uint4*)(args.from + offset))[0];
        ((uint4*)(args.to + offset))[0] = cell;
    }
}
