#include "backends/vulkan/api.h"

#include "base/module.h"

namespace llama::vulkan {
namespace {

#ifdef _WIN32
constexpr char loader_name[] = "vulkan-1.dll";
#else
constexpr char loader_name[] = "libvulkan.so.1";
#endif

Api load_api() {
    const auto [loader, why_not] = open_module(loader_name);
    if (!loader) fail(Status::backend, "no Vulkan loader was found (", why_not, ")");
    const auto address_of = reinterpret_cast<PFN_vkGetInstanceProcAddr>(find_symbol(loader, "vkGetInstanceProcAddr"));

    Api loaded;
    const auto find = [&](const char* name) {
        const PFN_vkVoidFunction function = address_of ? address_of(loaded.instance, name) : nullptr;
        if (!function) fail(Status::backend, "the Vulkan loader is too old: it lacks ", name);
        return function;
    };

    // The newest version that is used. A device needs only 1.2.
    const VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "llama-engine", .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    const auto create = reinterpret_cast<PFN_vkCreateInstance>(find("vkCreateInstance"));
    check(create(&info, nullptr, &loaded.instance), "start");

#define LLAMA_FIND(name) loaded.name = reinterpret_cast<PFN_##name>(find(#name));
    LLAMA_VULKAN_FUNCTIONS(LLAMA_FIND)
#undef LLAMA_FIND
    gpu::Lifetime::begin();
    return loaded;
}

} // namespace

const Api& api() {
    static const Api loaded = load_api();
    return loaded;
}

std::string describe(VkResult result) {
    switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "the device is out of memory";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no driver is installed";
    case VK_ERROR_INITIALIZATION_FAILED: return "no driver could set up a device";
    case VK_ERROR_LAYER_NOT_PRESENT: return "a layer that the environment asks for is not installed";
    case VK_ERROR_MEMORY_MAP_FAILED: return "the memory could not be mapped";
    case VK_ERROR_TOO_MANY_OBJECTS: return "the driver allows no more objects";
    default: return concat("the driver gave VkResult ", static_cast<int>(result));
    }
}

} // namespace llama::vulkan
