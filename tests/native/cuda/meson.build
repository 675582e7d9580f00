# In a folder of its own, where no other program looks for the driver.
stand_in = shared_library(
  'cuda',
  'stand_in.cpp',
  include_directories: core_includes,
  dependencies: [cuda_dependency, threads],
  soversion: 1,
)

cuda_tests = executable(
  'cuda-tests',
  'main.cpp',
  'model_test.cpp',
  'plug_in_test.cpp',
  cpp_args: [
    '-DLLAMA_VERSION="@0@"'.format(meson.project_version()),
    '-DLLAMA_CUDA_PLUG_IN="@0@"'.format(meson.project_build_root() / 'libllama-engine-cuda.so'),
  ],
  include_directories: core_includes,
  link_with: stand_in,
  dependencies: [cuda_dependency, dependency('dl'), engine_dependency, threads],
)
test('cuda on a stand-in driver', cuda_tests, depends: plugin_modules, timeout: 300)
