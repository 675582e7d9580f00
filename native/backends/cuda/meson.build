cuda = get_option('cuda').require(host_machine.system() != 'darwin', error_message: 'macOS has Metal instead')
cuda_kernels = ['shared', 'attention', 'batch', 'step', 'tile', 'vector']

# The GPU's code is the same under any system, so it may have been compiled on another.
fatbins = []
if get_option('nvidia_kernels') == ''
  subdir('kernels')
elif cuda.allowed()
  cuda_headers = meson.project_source_root() / get_option('nvidia_kernels')
  foreach name : cuda_kernels
    fatbins += files(cuda_headers / name + '.fatbin')
  endforeach
endif
if fatbins.length() == 0
  subdir_done()
endif

embedded_fatbins = custom_target(
  input: fatbins,
  output: 'fatbins.cpp',
  command: [find_program('embed.py'), host_machine.system(), '@OUTPUT@', '@INPUT@'],
)
cuda_dependency = declare_dependency(compile_args: ['-isystem' + cuda_headers])
sources = files('api.cpp', 'context.cpp', 'device.cpp', 'driver.cpp', 'modules.cpp', 'queue.cpp')
plugins += {'cuda': {'sources': [sources, embedded_fatbins, module_sources], 'dependencies': [cuda_dependency, dl, threads]}}
