core_sources += files(
  'arch/granite.cpp',
  'arch/llama.cpp',
  'architecture.cpp',
  'blocks.cpp',
  'decoder.cpp',
  'hyperparameters.cpp',
  'model.cpp',
  'quantize/mixes.cpp',
  'quantize/placement.cpp',
  'quantize/plan.cpp',
  'quantize/quantize.cpp',
  'weight_source.cpp',
)
