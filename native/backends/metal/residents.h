// Metal cannot tell which buffers a kernel reaches by address, so every pass declares all that there are.
#pragma once

#include <mutex>
#include <vector>

#include "backends/metal/api.h"

namespace llama::metal {

// Threads may share it.
class Residents {
public:
    enum class Kind { allocated, mapped_file };

    void add(id<MTLBuffer> buffer, Kind kind);
    // A file may be unmapped once this returns.
    void remove(id<MTLBuffer> buffer, Kind kind);

    // The caller must go on to commit the commands.
    void declare(id<MTLCommandBuffer> commands, id<MTLComputeCommandEncoder> pass);

private:
    std::vector<id<MTLResource>>& list_of(Kind kind) { return kind == Kind::allocated ? allocated_ : mapped_; }

    std::mutex mutex_;
    std::vector<id<MTLResource>> allocated_, mapped_;
    dispatch_group_t running_ = dispatch_group_create();
};

} // namespace llama::metal
