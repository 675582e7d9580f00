#pragma once

#include <vector>

#include "backends/vulkan/card.h"
#include "backends/vulkan/pipelines.h"

namespace llama::vulkan {

// One of the hardware's queues. There may be only one, so Queues take turns to submit.
struct Lane {
    VkQueue queue = VK_NULL_HANDLE;
    std::mutex mutex;
};

class Device final : public gpu::Device {
public:
    explicit Device(const Card& card);

    gpu::Traits traits() const override { return card.traits; }
    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override;
    std::unique_ptr<gpu::Queue> make_queue() override;
    std::unique_ptr<gpu::Queue> make_upload_queue() override;

    VkDevice handle() const { return handle_.get(); }
    Pipelines& pipelines() { return pipelines_; }

    const Card& card;
    std::atomic<size_t> bytes_taken = 0; // of the card's heap

private:
    struct Close {
        void operator()(VkDevice device) const;
    };

    std::unique_ptr<VkDevice_T, Close> handle_;
    Pipelines pipelines_;
    std::vector<Lane> lanes_; // the last is for uploads alone, if there are several
    std::atomic<size_t> n_queues_made_ = 0;
};

} // namespace llama::vulkan
