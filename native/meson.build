core_includes = include_directories('.')
core_settings = {'include_directories': core_includes, 'gnu_symbol_visibility': 'inlineshidden', 'pic': true}
core_libraries = []
kernel_libraries = []
capi_sources = []

# What differs between systems is in a folder of this name, in base/ and gguf/.
system = is_windows ? 'windows' : 'posix'
dl = is_windows ? [] : dependency('dl')

# The layers, lowest first. Each includes only those before it, and lists its files in core_sources.
layers = ['base', 'quant', 'gguf', 'graph', 'backends', 'text', 'sampling', 'memory', 'model', 'media', 'runtime']
foreach layer : layers
  core_sources = []
  subdir(layer)
  core_libraries += static_library(
    'llama-' + layer,
    core_sources,
    # Plug-ins are opened at run time, and must be of this version.
    cpp_args: layer == 'backends' ? ['-DLLAMA_VERSION="@0@"'.format(meson.project_version())] : [],
    dependencies: [threads, dl],
    kwargs: core_settings,
  )
endforeach
subdir('capi')

core_library = static_library('llama-core', link_whole: kernel_libraries + core_libraries, kwargs: core_settings)

# For the native tests, which reach below the C API.
core_dependency = declare_dependency(include_directories: core_includes, link_with: core_library, dependencies: threads)
