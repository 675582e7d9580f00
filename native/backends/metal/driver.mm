// The plug-in's entry, and the list of devices.
#include "backends/gpu/plugin_driver.h"
#include "backends/metal/device.h"

namespace llama::metal {
namespace {

// A virtual machine's GPU has buffer addresses too, though it names an older family.
bool has_addresses(id<MTLDevice> card) {
    return [card supportsFamily:MTLGPUFamilyMetal3] ||
           ([card supportsFamily:MTLGPUFamilyApple5] && card.argumentBuffersSupport >= MTLArgumentBuffersTier2);
}

class Driver final : public gpu::PluginDriver {
public:
    Driver() : PluginDriver("Metal") {
        @autoreleasepool {
            if (![NSProcessInfo.processInfo isOperatingSystemAtLeastVersion:NSOperatingSystemVersion{13, 0, 0}]) {
                add_remark("Metal 3 needs macOS 13 or later");
                return;
            }
            for (id<MTLDevice> card in MTLCopyAllDevices()) add(card);
        }
        if (cards_.empty() && remark().empty()) add_remark("Metal sees no GPU");
        gpu::Lifetime::begin();
    }

    std::string_view name() const override { return "metal"; }

private:
    size_t measure_free_bytes(int index) override {
        id<MTLDevice> card = cards_[index];
        const size_t taken = card.currentAllocatedSize, total = devices()[index].total_bytes;
        return total - std::min(taken, total);
    }

    std::shared_ptr<gpu::Device> make_device(int index) override {
        id<MTLDevice> card = cards_[index];
        return std::make_shared<Device>(card);
    }

    void add(id<MTLDevice> card) {
        if (!has_addresses(card)) {
            add_remark(concat(text_of(card.name), " is left out: it lacks Metal 3"));
            return;
        }
        using Kind = gpu::DeviceInfo::Kind;
        const Kind kind = card.hasUnifiedMemory ? Kind::integrated : Kind::discrete;
        add_device({text_of(card.name), kind, card.recommendedMaxWorkingSetSize});
        cards_.push_back(card);
    }

    std::vector<id<MTLDevice>> cards_;
};

} // namespace
} // namespace llama::metal

extern "C" [[gnu::visibility("default")]] llama::gpu::Driver* llama_gpu_driver(const char* version) {
    return llama::gpu::the_driver<llama::metal::Driver>(version);
}
