core_sources += files(
  'candidates.cpp',
  'chain.cpp',
  'choose.cpp',
  'cutoffs.cpp',
  'dry.cpp',
  'infill.cpp',
  'logit_blocks.cpp',
  'nucleus.cpp',
  'outliers.cpp',
  'penalties.cpp',
  'random.cpp',
  'softmax.cpp',
  'steering.cpp',
  'temperature.cpp',
)

subdir('grammar')
