# The layers, lowest first. Each includes only those before it, and adds its files to core_sources.
core_includes = include_directories('.')
core_sources = []
kernel_libraries = []
core_libraries = []
capi_sources = []

subdir('base')
subdir('quant')
subdir('gguf')
subdir('graph')
subdir('backends')
subdir('text')
subdir('sampling')
subdir('memory')
subdir('model')
subdir('runtime')
subdir('capi')

core_library = static_library(
  'llama-core',
  core_sources,
  include_directories: core_includes,
  link_whole: kernel_libraries + core_libraries,
  dependencies: threads,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

# For the native tests, which reach below the C API.
core_dependency = declare_dependency(include_directories: core_includes, link_with: core_library, dependencies: threads)
