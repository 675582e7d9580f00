// The plug-in's entry, and the list of devices.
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

class Driver final : public gpu::Driver {
public:
    Driver() {
        remarking([&] {
            for (const VkPhysicalDevice physical : physical_devices())
                remarking([&] { cards_.emplace_back(physical); });
        });
        // The loader's order follows the desktop's settings. In this one, vulkan:0 is the best kind there is.
        std::ranges::stable_sort(cards_, {}, [](const Card& card) { return card.info.kind; });
        for (const Card& card : cards_) infos_.push_back(card.info);
        opened_.resize(cards_.size());
    }

    std::string_view name() const override { return "vulkan"; }
    std::span<const gpu::DeviceInfo> devices() const override { return infos_; }
    std::string remark() const override { return remark_; }

    size_t free_bytes(int index) override {
        const Card& chosen = card(index);
        if (const std::optional<size_t> budget = chosen.budget()) return *budget;
        const std::lock_guard lock(mutex_);
        const auto device = opened_[index].lock();
        return chosen.info.total_bytes - std::min(device ? device->bytes_taken.load() : 0, chosen.info.total_bytes);
    }

    std::shared_ptr<gpu::Device> open(int index) override {
        const Card& chosen = card(index);
        const std::lock_guard lock(mutex_);
        auto device = opened_[index].lock();
        if (!device) opened_[index] = device = std::make_shared<Device>(chosen);
        return device;
    }

private:
    template <class Action>
    void remarking(Action action) {
        try {
            action();
        } catch (const Error& error) {
            remark_ += concat(remark_.empty() ? "" : "; ", error.what());
        }
    }

    const Card& card(int index) const {
        if (index < 0 || index >= std::ssize(cards_)) fail(Status::backend, "there is no Vulkan device ", index);
        gpu::Lifetime::require();
        return cards_[index];
    }

    std::vector<Card> cards_;
    std::vector<gpu::DeviceInfo> infos_;
    std::string remark_;
    std::mutex mutex_;
    std::vector<std::weak_ptr<Device>> opened_;
};

} // namespace
} // namespace llama::vulkan

extern "C" [[gnu::visibility("default")]] llama::gpu::Driver* llama_gpu_driver(const char* version) {
    return llama::gpu::the_driver<llama::vulkan::Driver>(version);
}
