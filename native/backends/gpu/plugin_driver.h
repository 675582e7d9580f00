// What the plug-ins' drivers have in common.
#pragma once

#include <cstring>
#include <mutex>

#include "backends/gpu/plugin.h"

namespace llama::gpu {

// Keeps the list of devices that a plug-in's constructor makes, and shares each among all who open it.
class PluginDriver : public Driver {
public:
    std::span<const DeviceInfo> devices() const final { return infos_; }
    std::string remark() const final { return remark_; }

    size_t free_bytes(int index) final {
        require_usable(index);
        return measure_free_bytes(index);
    }

    std::shared_ptr<Device> open(int index) final {
        require_usable(index); // before the lock, which a thread of a forked child's parent may have held
        const std::lock_guard lock(mutex_);
        std::shared_ptr<Device> device = opened_[index].lock();
        if (!device) opened_[index] = device = make_device(index);
        return device;
    }

protected:
    // The API's name, as messages spell it.
    explicit PluginDriver(const char* title) : title_(title) {}

    // Both are given only the index of a device in the list.
    virtual size_t measure_free_bytes(int index) = 0;
    virtual std::shared_ptr<Device> make_device(int index) = 0;

    void add_device(DeviceInfo info) {
        infos_.push_back(std::move(info));
        opened_.emplace_back();
    }

    void add_remark(std::string_view text) { remark_ += concat(remark_.empty() ? "" : "; ", text); }

    // An Error becomes a remark, so that one faulty card does not hide the others.
    template <class Action>
    void remarking(Action action) {
        try {
            action();
        } catch (const Error& error) {
            add_remark(error.what());
        }
    }

    // Null unless someone has it open.
    std::shared_ptr<Device> opened(int index) {
        const std::lock_guard lock(mutex_);
        return opened_[index].lock();
    }

private:
    void require_usable(int index) const {
        if (index < 0 || index >= std::ssize(infos_)) fail(Status::backend, "there is no ", title_, " device ", index);
        Lifetime::require();
    }

    const char* const title_;
    std::vector<DeviceInfo> infos_;
    std::string remark_;
    std::mutex mutex_;
    std::vector<std::weak_ptr<Device>> opened_;
};

// The body of llama_gpu_driver.
template <class Kind>
Driver* the_driver(const char* version) noexcept try {
    if (!version || std::strcmp(version, LLAMA_VERSION) != 0) return nullptr;
    // Never destroyed, since models may be freed while the process exits.
    static auto* const driver = new Kind;
    return driver;
} catch (...) {
    return nullptr;
}

} // namespace llama::gpu
