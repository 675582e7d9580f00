// The calls of NVIDIA's driver. They are found at run time, so the plug-in loads on a machine that has none.
#pragma once

#include <cuda.h>

#include <string>

#include "base/error.h"

namespace llama::cuda {

// cuda.h's macros turn a name into that of the version it declares, such as cuMemAlloc_v2, before it is quoted.
#define LLAMA_QUOTED(name) #name
#define LLAMA_CALL(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(require(LLAMA_QUOTED(name)))

class Api {
    void* library_ = open_library();

    static void* open_library();
    void* find(const char* symbol) const;
    void* require(const char* symbol) const;

public:
    LLAMA_CALL(cuInit);
    LLAMA_CALL(cuDriverGetVersion);
    LLAMA_CALL(cuGetErrorString);

    LLAMA_CALL(cuDeviceGetCount);
    LLAMA_CALL(cuDeviceGet);
    LLAMA_CALL(cuDeviceGetName);
    LLAMA_CALL(cuDeviceGetUuid);
    LLAMA_CALL(cuDeviceGetAttribute);
    LLAMA_CALL(cuDeviceTotalMem);

    LLAMA_CALL(cuDevicePrimaryCtxRetain);
    LLAMA_CALL(cuDevicePrimaryCtxRelease);
    LLAMA_CALL(cuCtxPushCurrent);
    LLAMA_CALL(cuCtxPopCurrent);
    LLAMA_CALL(cuThreadExchangeStreamCaptureMode);

    LLAMA_CALL(cuMemGetInfo);
    LLAMA_CALL(cuMemAlloc);
    LLAMA_CALL(cuMemFree);
    LLAMA_CALL(cuMemHostAlloc);
    LLAMA_CALL(cuMemHostGetDevicePointer);
    LLAMA_CALL(cuMemFreeHost);
    LLAMA_CALL(cuMemcpyHtoDAsync);

    LLAMA_CALL(cuModuleLoadData);
    LLAMA_CALL(cuModuleUnload);
    LLAMA_CALL(cuModuleGetFunction);
    LLAMA_CALL(cuFuncGetAttribute);
    LLAMA_CALL(cuFuncSetAttribute);

    LLAMA_CALL(cuStreamCreate);
    LLAMA_CALL(cuStreamDestroy);
    LLAMA_CALL(cuStreamSynchronize);
    LLAMA_CALL(cuLaunchKernelEx);

    LLAMA_CALL(cuStreamBeginCapture);
    LLAMA_CALL(cuStreamEndCapture);
    LLAMA_CALL(cuGraphDestroy);
    LLAMA_CALL(cuGraphInstantiateWithFlags);
    LLAMA_CALL(cuGraphExecDestroy);
    LLAMA_CALL(cuGraphLaunch);

    // Null before CUDA 12.4.
    using GetParamInfo = CUresult(CUfunction, size_t index, size_t* offset, size_t* size);
    GetParamInfo* cuFuncGetParamInfo = reinterpret_cast<GetParamInfo*>(find("cuFuncGetParamInfo"));
};

#undef LLAMA_CALL
#undef LLAMA_QUOTED

// Throws if there is no driver, or it lacks a call.
const Api& api();

// The newest CUDA that the driver supports, such as 12040 for 12.4.
int driver_version();

// The driver's words for a failure, and what they mean for the user.
std::string explain(CUresult result);

// `purpose` follows "could not".
template <class... Parts>
void check(CUresult result, const Parts&... purpose) {
    if (result == CUDA_SUCCESS) return;
    const Status status = result == CUDA_ERROR_OUT_OF_MEMORY ? Status::device_memory : Status::backend;
    fail(status, "CUDA could not ", purpose..., ": ", explain(result));
}

} // namespace llama::cuda
