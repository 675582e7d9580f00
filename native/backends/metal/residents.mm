#include "backends/metal/residents.h"

namespace llama::metal {

void Residents::add(id<MTLBuffer> buffer, Kind kind) {
    const std::lock_guard lock(mutex_);
    list_of(kind).push_back(buffer);
}

void Residents::remove(id<MTLBuffer> buffer, Kind kind) {
    const std::lock_guard lock(mutex_);
    std::erase(list_of(kind), buffer);
    // Another model's commands may have declared it. They keep a buffer alive, but not the mapping under it.
    if (kind == Kind::mapped_file) dispatch_group_wait(running_, DISPATCH_TIME_FOREVER);
}

void Residents::declare(id<MTLCommandBuffer> commands, id<MTLComputeCommandEncoder> pass) {
    const std::lock_guard lock(mutex_);
    if (!allocated_.empty())
        [pass useResources:allocated_.data()
                     count:allocated_.size()
                     usage:MTLResourceUsageRead | MTLResourceUsageWrite];
    if (!mapped_.empty()) [pass useResources:mapped_.data() count:mapped_.size() usage:MTLResourceUsageRead];

    dispatch_group_t running = running_; // for the block to own
    dispatch_group_enter(running);
    [commands addCompletedHandler:^(id<MTLCommandBuffer>) {
      dispatch_group_leave(running);
    }];
}

} // namespace llama::metal
