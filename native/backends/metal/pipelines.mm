#include "backends/metal/pipelines.h"

namespace llama::metal {

id<MTLComputePipelineState> Pipelines::find(std::string_view name, uint32_t variant) {
    const gpu::MetalKernel& kernel = gpu::kernel_named(name, gpu::metal_kernels());
    const std::lock_guard lock(mutex_);
    auto& pipeline = pipelines_[{kernel.name, variant}];
    if (!pipeline) pipeline = compile(kernel, variant);
    return pipeline;
}

id<MTLLibrary> Pipelines::library_of(const gpu::MetalKernel& kernel) {
    auto& library = libraries_[kernel.source];
    if (library) return library;

    MTLCompileOptions* options = [MTLCompileOptions new];
    options.languageVersion = MTLLanguageVersion3_0;
    // Fast math assumes that nothing is infinite. The setting that replaces this one needs macOS 15.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
    options.fastMathEnabled = NO;
#pragma clang diagnostic pop

    NSError* error = nil;
    library = [device_ newLibraryWithSource:@(kernel.source) options:options error:&error];
    if (!library) refuse(error, "compile the source of the kernel ", kernel.name);
    return library;
}

id<MTLComputePipelineState> Pipelines::compile(const gpu::MetalKernel& kernel, uint32_t variant) {
    MTLFunctionConstantValues* constants = [MTLFunctionConstantValues new];
    [constants setConstantValue:&variant type:MTLDataTypeUInt atIndex:0];
    const std::string name(kernel.name);
    NSError* error = nil;
    id<MTLFunction> function = [library_of(kernel) newFunctionWithName:@(name.c_str())
                                                        constantValues:constants
                                                                 error:&error];
    if (!function) refuse(error, "specialize the kernel ", name);

    MTLComputePipelineDescriptor* descriptor = [MTLComputePipelineDescriptor new];
    descriptor.computeFunction = function;
    // Otherwise a kernel with many registers may allow fewer.
    descriptor.maxTotalThreadsPerThreadgroup = gpu::group_threads;
    id<MTLComputePipelineState> pipeline = [device_ newComputePipelineStateWithDescriptor:descriptor
                                                                                  options:MTLPipelineOptionNone
                                                                               reflection:nil
                                                                                    error:&error];
    if (!pipeline) refuse(error, "compile the kernel ", name);
    return pipeline;
}

} // namespace llama::metal
