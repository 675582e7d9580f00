core_sources += files(
  'adapter.cpp',
  'architecture.cpp',
  'checkpoint.cpp',
  'checkpoint_keys.cpp',
  'decoder.cpp',
  'hyperparameters.cpp',
  'keys.cpp',
  'model.cpp',
  'outline.cpp',
  'rope.cpp',
  'weight_source.cpp',
)

subdir('arch')
subdir('blocks')
subdir('quantize')
