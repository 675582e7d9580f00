core_sources += files(
  'adapter.cpp',
  'architecture.cpp',
  'blocks/attention.cpp',
  'blocks/delta_net.cpp',
  'blocks/mamba.cpp',
  'blocks/mlp.cpp',
  'blocks/qwen4.cpp',
  'blocks/recurrent.cpp',
  'blocks/rwkv.cpp',
  'checkpoint.cpp',
  'checkpoint_keys.cpp',
  'decoder.cpp',
  'hyperparameters.cpp',
  'keys.cpp',
  'model.cpp',
  'rope.cpp',
  'weight_source.cpp',
)

subdir('arch')
subdir('quantize')
