core_sources += files(
  'candidates.cpp',
  'chain.cpp',
  'choose.cpp',
  'logit_blocks.cpp',
  'nucleus.cpp',
  'penalties.cpp',
  'random.cpp',
  'reshape.cpp',
)
