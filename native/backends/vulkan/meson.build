vulkan = get_option('vulkan').require(has_kernels, error_message: lacks_kernels)
vulkan = vulkan.require(host_machine.system() != 'darwin', error_message: 'macOS has Metal instead')

# Only the headers: the loader is opened at run time.
if cpp.has_header_symbol('vulkan/vulkan_core.h', 'VK_API_VERSION_1_3', required: vulkan)
  # Vulkan's structures are meant to be zero wherever they are not named.
  zeroed_fields = declare_dependency(compile_args: cpp.get_supported_arguments('-Wno-missing-field-initializers'))
  sources = files('api.cpp', 'buffer.cpp', 'card.cpp', 'device.cpp', 'driver.cpp', 'pipelines.cpp', 'queue.cpp')
  plugins += {'vulkan': {'sources': [sources, generated_spirv, module_sources], 'dependencies': [dl, threads, zeroed_fields]}}
endif
