// The plug-in's entry, and the list of devices.
#include "backends/gpu/plugin_driver.h"
#include "backends/vulkan/device.h"

namespace llama::vulkan {
namespace {

std::vector<VkPhysicalDevice> physical_devices() {
    uint32_t count = 0;
    check(api().vkEnumeratePhysicalDevices(api().instance, &count, nullptr), "list the devices");
    if (count == 0) fail(Status::backend, "no Vulkan driver sees a GPU");
    std::vector<VkPhysicalDevice> all(count);
    check(api().vkEnumeratePhysicalDevices(api().instance, &count, all.data()), "list the devices");
    all.resize(count);
    return all;
}

class Driver final : public gpu::PluginDriver {
public:
    Driver() : PluginDriver("Vulkan") {
        remarking([&] {
            for (const VkPhysicalDevice physical : physical_devices())
                remarking([&] { cards_.emplace_back(physical); });
        });
        // The loader's order follows the desktop's settings. In this one, vulkan:0 is the best kind there is.
        std::ranges::stable_sort(cards_, {}, [](const Card& card) { return card.info.kind; });
        for (const Card& card : cards_) add_device(card.info);
    }

    std::string_view name() const override { return "vulkan"; }

private:
    size_t measure_free_bytes(int index) override {
        const Card& card = cards_[index];
        if (const std::optional<size_t> budget = card.budget()) return *budget;
        const auto device = std::static_pointer_cast<Device>(opened(index));
        return card.info.total_bytes - std::min(device ? device->bytes_taken.load() : 0, card.info.total_bytes);
    }

    std::shared_ptr<gpu::Device> make_device(int index) override { return std::make_shared<Device>(cards_[index]); }

    std::vector<Card> cards_;
};

} // namespace
} // namespace llama::vulkan

extern "C" [[gnu::visibility("default")]] llama::gpu::Driver* llama_gpu_driver(const char* version) {
    return llama::gpu::the_driver<llama::vulkan::Driver>(version);
}
