project(
  'llama-engine',
  'c',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'cpp_std=c++20', 'c_std=c99', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')
threads = dependency('threads')

# A compiler that fuses a multiply and an add in one loop and not in another would break the same-bits promise.
add_project_arguments(cpp.get_supported_arguments('-ffp-contract=off', '-fno-math-errno'), language: 'cpp')

public_includes = include_directories('include')
subdir('native')

engine_library = shared_library(
  'llama-engine',
  capi_sources,
  cpp_args: ['-DLLAMA_BUILD', '-DLLAMA_VERSION="@0@"'.format(meson.project_version())],
  include_directories: public_includes,
  dependencies: core_dependency,
  gnu_symbol_visibility: 'inlineshidden',
  soversion: 1,
)
