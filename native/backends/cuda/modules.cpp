#include "backends/cuda/modules.h"

namespace llama::cuda {
namespace {

// The percentage of a processor's most shared memory that every kernel asks for. The rest is its first-level cache.
// Kernels that differ in this cannot overlap, since a processor drains before it changes. Decoding wants it all,
// for the rings of two products.
constexpr int shared_carve_out = 100;

// Older code has no griddepcontrol.wait, even when it is compiled for a newer device as it loads.
constexpr int first_ptx_that_waits = 90;
constexpr int first_driver_with_early_starts_in_graphs = 12030;

} // namespace

Modules::Modules(const Context& context) {
    const Context::Scope scope(context);
    for (const void* fatbin : fatbins())
        check(modules_.emplace_back(context).create(api().cuModuleLoadData, fatbin), "load the kernels");
}

const Kernel& Modules::prepare(const gpu::Launch& launch) {
    const std::lock_guard lock(mutex_);
    auto found = kernels_.find(launch.kernel);
    if (found == kernels_.end()) {
        const std::string name(launch.kernel);
        found = kernels_.emplace(name, load(name)).first;
    }
    Loaded& kernel = found->second;

    if (kernel.argument_bytes && kernel.argument_bytes != launch.arguments.size())
        fail(Status::backend, "the CUDA kernel ", kernel.name, " takes ", kernel.argument_bytes,
             " bytes of arguments, not ", launch.arguments.size());
    if (launch.shared_bytes > kernel.max_shared_bytes) {
        check(api().cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       static_cast<int>(launch.shared_bytes)),
              "give ", launch.shared_bytes, " bytes of shared memory to the kernel ", kernel.name);
        kernel.max_shared_bytes = launch.shared_bytes;
    }
    return kernel;
}

CUfunction Modules::find(const std::string& name) const {
    for (const auto& module : modules_) {
        CUfunction function = nullptr;
        const CUresult result = api().cuModuleGetFunction(&function, module.get(), name.c_str());
        if (result == CUDA_ERROR_NOT_FOUND) continue;
        check(result, "load the kernel ", name);
        return function;
    }
    fail(Status::backend, "there is no CUDA kernel named ", name);
}

Modules::Loaded Modules::load(const std::string& name) const {
    Loaded kernel = {{.name = name, .function = find(name)}};
    const auto attribute = [&](CUfunction_attribute which) {
        int value = 0;
        check(api().cuFuncGetAttribute(&value, which, kernel.function), "examine the kernel ", name);
        return value;
    };
    kernel.max_shared_bytes = attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    kernel.starts_early = attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION) >= first_ptx_that_waits &&
                          driver_version() >= first_driver_with_early_starts_in_graphs;
    if (size_t offset = 0; api().cuFuncGetParamInfo)
        check(api().cuFuncGetParamInfo(kernel.function, 0, &offset, &kernel.argument_bytes), "examine the kernel ",
              name);
    check(
        api().cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, shared_carve_out),
        "set aside shared memory for the kernel ", name);
    return kernel;
}

} // namespace llama::cuda
