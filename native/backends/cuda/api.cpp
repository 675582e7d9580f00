#include "backends/cuda/api.h"

#include "base/module.h"

namespace llama::cuda {
namespace {

#ifdef _WIN32
constexpr char driver_name[] = "nvcuda.dll";
#else
constexpr char driver_name[] = "libcuda.so.1";
#endif

const char* meaning_of(CUresult result) {
    switch (result) {
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_INVALID_IMAGE: return "; the NVIDIA driver is too old for this build's kernels, so update it";
    case CUDA_ERROR_NO_BINARY_FOR_GPU: return "; this build has no code for the GPU, so see nvidia_architectures";
    case CUDA_ERROR_DEINITIALIZED: return "; the process is exiting";
    // After these, every call in the context fails.
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED: return "; the device is lost until the process restarts";
    default: return "";
    }
}

} // namespace

void* Api::open_library() {
    const auto [library, why_not] = open_module(driver_name);
    if (!library) fail(Status::backend, "no NVIDIA driver was found (", why_not, ")");
    return library;
}

void* Api::find(const char* symbol) const { return find_symbol(library_, symbol); }

void* Api::require(const char* symbol) const {
    void* call = find(symbol);
    if (!call) fail(Status::backend, "the NVIDIA driver is too old: it lacks ", symbol);
    return call;
}

const Api& api() {
    static const Api calls;
    return calls;
}

int driver_version() {
    int version = 0;
    check(api().cuDriverGetVersion(&version), "read the driver's version");
    return version;
}

std::string explain(CUresult result) {
    const char* words = nullptr;
    if (api().cuGetErrorString(result, &words) != CUDA_SUCCESS || !words) words = "unknown error";
    return concat(words, " (error ", static_cast<int>(result), ")", meaning_of(result));
}

} // namespace llama::cuda
