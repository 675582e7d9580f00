// The plug-in's entry, and the list of devices.
#include "backends/metal/device.h"

namespace llama::metal {
namespace {

// A virtual machine's GPU has buffer addresses too, though it names an older family.
bool has_addresses(id<MTLDevice> card) {
    return [card supportsFamily:MTLGPUFamilyMetal3] ||
           ([card supportsFamily:MTLGPUFamilyApple5] && card.argumentBuffersSupport >= MTLArgumentBuffersTier2);
}

class Driver final : public gpu::Driver {
public:
    Driver() {
        @autoreleasepool {
            if (![NSProcessInfo.processInfo isOperatingSystemAtLeastVersion:NSOperatingSystemVersion{13, 0, 0}]) {
                remark_ = "Metal 3 needs macOS 13 or later";
                return;
            }
            for (id<MTLDevice> card in MTLCopyAllDevices()) add(card);
        }
        if (cards_.empty() && remark_.empty()) remark_ = "Metal sees no GPU";
        opened_.resize(cards_.size());
        gpu::Lifetime::begin();
    }

    std::string_view name() const override { return "metal"; }
    std::span<const gpu::DeviceInfo> devices() const override { return infos_; }
    std::string remark() const override { return remark_; }

    size_t free_bytes(int index) override {
        const size_t taken = card(index).currentAllocatedSize;
        return infos_[index].total_bytes - std::min(taken, infos_[index].total_bytes);
    }

    std::shared_ptr<gpu::Device> open(int index) override {
        id<MTLDevice> chosen = card(index);
        const std::lock_guard lock(mutex_);
        auto device = opened_[index].lock();
        if (!device) opened_[index] = device = std::make_shared<Device>(chosen);
        return device;
    }

private:
    void add(id<MTLDevice> card) {
        if (!has_addresses(card)) {
            remark_ += concat(remark_.empty() ? "" : "; ", text_of(card.name), " is left out: it lacks Metal 3");
            return;
        }
        using Kind = gpu::DeviceInfo::Kind;
        const Kind kind = card.hasUnifiedMemory ? Kind::integrated : Kind::discrete;
        infos_.push_back({text_of(card.name), kind, card.recommendedMaxWorkingSetSize});
        cards_.push_back(card);
    }

    id<MTLDevice> card(int index) const {
        if (index < 0 || index >= std::ssize(cards_)) fail(Status::backend, "there is no Metal device ", index);
        gpu::Lifetime::require();
        return cards_[index];
    }

    std::vector<id<MTLDevice>> cards_;
    std::vector<gpu::DeviceInfo> infos_;
    std::string remark_;
    std::mutex mutex_;
    std::vector<std::weak_ptr<Device>> opened_;
};

} // namespace
} // namespace llama::metal

extern "C" [[gnu::visibility("default")]] llama::gpu::Driver* llama_gpu_driver(const char* version) {
    return llama::gpu::the_driver<llama::metal::Driver>(version);
}
