test(
  'native',
  executable('native-tests', 'base_test.cpp', 'expert_policy_test.cpp', 'gpu_test.cpp', 'graph_test.cpp', 'hosting_test.cpp', 'main.cpp', 'memory_test.cpp', 'ops_test.cpp', 'placement_test.cpp', 'recurrent_test.cpp', 'sound_test.cpp', dependencies: core_dependency),
  depends: plugin_modules,
  env: {'LLAMA_BACKEND_PATH': meson.project_build_root()},
  timeout: 600,
)

test('files', executable('files-test', 'files_test.c', 'tiny_model.c', dependencies: engine_dependency), workdir: meson.current_build_dir())

test(
  'threads',
  executable('threads-test', 'threads_test.cpp', 'tiny_model.c', dependencies: [engine_dependency, threads]),
  workdir: meson.current_build_dir(),
  timeout: 600,
)

test('tiers share no symbols', find_program('tier_symbols.py'), args: kernel_libraries)

# These fork, and stand in for the system's loader.
if plugin_modules.length() > 0 and not is_windows
  subdir('devices')
  if 'cuda' in plugins
    subdir('cuda')
  endif
endif
