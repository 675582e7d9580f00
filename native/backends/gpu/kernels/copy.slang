#include "portable.h"

struct CopyArguments {
    uint64_t from, to;
    uint words;
    uint stride; // the threads of the whole launch
};

KERNEL(copy, CopyArguments) {
    for (uint i = group.x * 128 + thread; i < args.words; i += args.stride) ((uint*)args.to)[i] = ((uint*)args.from)[i];
}
