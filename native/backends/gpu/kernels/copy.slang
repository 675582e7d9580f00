#include "basics.h"

KERNEL(copy_cells, CopyArguments) {
    for (uint i = group.x * 128 + thread; i < args.n_cells; i += args.n_threads) {
        uint4 cell = uint4(0);
        if (args.from != 0) cell = ((uint4*)args.from)[i];
        ((uint4*)args.to)[i] = cell;
    }
}
