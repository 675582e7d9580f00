core_sources += files(
  'arch/granite.cpp',
  'arch/llama.cpp',
  'architecture.cpp',
  'blocks.cpp',
  'decoder.cpp',
  'hyperparameters.cpp',
  'model.cpp',
  'weight_source.cpp',
)

subdir('quantize')
