// The plug-in's entry, and the list of devices. Making the list creates no context.
#include <cstring>

#include "backends/cuda/context.h"
#include "backends/cuda/device.h"
#include "backends/gpu/plugin_driver.h"

namespace llama::cuda {
namespace {

constexpr int oldest_architecture = 75;

class CudaDriver final : public gpu::PluginDriver {
public:
    CudaDriver() : PluginDriver("CUDA") {
        remarking([&] {
            const int count = start();
            for (int ordinal = 0; ordinal < count; ++ordinal) remarking([&] { add(ordinal); });
        });
    }

    std::string_view name() const override { return "cuda"; }

private:
    struct Card {
        CUdevice device;
        gpu::Traits traits;
    };

    // Only a context can tell. Unless the device is open it goes again, since it takes hundreds of megabytes.
    size_t measure_free_bytes(int index) override try {
        const Context context(cards_[index].device);
        const Context::Scope scope(context);
        size_t free = 0, total = 0;
        check(api().cuMemGetInfo(&free, &total), "measure the device's free memory");
        return free;
    } catch (const Error& error) {
        if (error.status() != Status::device_memory) throw;
        return 0;
    }

    std::shared_ptr<gpu::Device> make_device(int index) override {
        return open_device(cards_[index].device, cards_[index].traits);
    }

    // Gives the number of devices.
    static int start() {
        // Code from any toolkit of a major version runs on all of that version's drivers.
        if (const int version = driver_version(); version / 1000 < CUDA_VERSION / 1000)
            fail(Status::backend, "the NVIDIA driver is too old: it supports CUDA ", version / 1000, ".",
                 version % 1000 / 10, ", and this build needs ", CUDA_VERSION / 1000, ".0");
        int count = 0;
        if (const CUresult result = api().cuInit(0); result != CUDA_ERROR_NO_DEVICE) {
            check(result, "start");
            check(api().cuDeviceGetCount(&count), "count the devices");
        }
        if (count == 0) fail(Status::backend, "the NVIDIA driver sees no GPU");
        gpu::Lifetime::begin();
        return count;
    }

    void add(int ordinal) {
        const auto examine = [&](CUresult result) { check(result, "examine device ", ordinal); };
        CUdevice device = 0;
        examine(api().cuDeviceGet(&device, ordinal));
        const auto attribute = [&](CUdevice_attribute which) {
            int value = 0;
            examine(api().cuDeviceGetAttribute(&value, which, device));
            return value;
        };

        char name[256] = {};
        examine(api().cuDeviceGetName(name, sizeof name - 1, device));
        const int architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                                 attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
        if (architecture < oldest_architecture)
            fail(Status::backend, name, " is left out: it is sm_", architecture, ", and the kernels need sm_",
                 oldest_architecture);
        if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_PROHIBITED)
            fail(Status::backend, name, " is left out: its compute mode is \"prohibited\"");

        using Kind = gpu::DeviceInfo::Kind;
        gpu::DeviceInfo info = {name, attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) ? Kind::integrated : Kind::discrete, 0};
        examine(api().cuDeviceTotalMem(&info.total_bytes, device));
        CUuuid uuid = {};
        examine(api().cuDeviceGetUuid(&uuid, device));
        std::memcpy(info.uuid.data(), uuid.bytes, info.uuid.size());

        const int n_processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        const uint32_t max_shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
        cards_.push_back({device,
                          {.max_allocation = info.total_bytes,
                           .n_processors = n_processors,
                           .twins = true,
                           .max_shared_bytes = max_shared_bytes}});
        add_device(std::move(info));
    }

    std::vector<Card> cards_;
};

} // namespace
} // namespace llama::cuda

extern "C" [[gnu::visibility("default")]] llama::gpu::Driver* llama_gpu_driver(const char* version) {
    return llama::gpu::the_driver<llama::cuda::CudaDriver>(version);
}
