metal = get_option('metal').require(host_machine.system() == 'darwin', error_message: 'it is for macOS')
metal = metal.require(has_kernels, error_message: lacks_kernels)
if not add_languages('objcpp', native: false, required: metal)
  subdir_done()
endif

if meson.get_compiler('objcpp').has_header_symbol('Metal/Metal.h', 'MTLGPUFamilyMetal3', required: metal)
  plugins += {
    'metal': {
      'sources': [files('device.mm', 'driver.mm', 'pipelines.mm', 'queue.mm', 'residents.mm'), generated_metal],
      'dependencies': dependency('appleframeworks', modules: ['Foundation', 'Metal']),
      # The driver lists no device on a system that is too old for the rest.
      'objcpp_args': plugin_defines + ['-std=c++20', '-fobjc-arc', '-Wno-unguarded-availability-new'],
    },
  }
endif
