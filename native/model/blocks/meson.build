# Each file has short names for its own roles, so they are compiled apart. They run only while a model loads.
core_libraries += static_library(
  'blocks',
  'attention.cpp',
  'delta_net.cpp',
  'mamba.cpp',
  'mlp.cpp',
  'qwen4.cpp',
  'recurrent.cpp',
  'rwkv.cpp',
  override_options: ['unity=off', 'optimization=1'],
  kwargs: core_settings,
)
