core_sources += files(
  'batch.cpp',
  'context.cpp',
  'fingerprint.cpp',
  'input_statistics.cpp',
  'options.cpp',
  'outputs.cpp',
  'saved_state.cpp',
)

subdir('calibration')
