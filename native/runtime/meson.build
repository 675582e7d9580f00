core_sources += files(
  'batch.cpp',
  'context.cpp',
  'draft_head.cpp',
  'fingerprint.cpp',
  'input_statistics.cpp',
  'media_rows.cpp',
  'options.cpp',
  'outputs.cpp',
  'route_recorder.cpp',
  'route_replay.cpp',
  'saved_state.cpp',
)

subdir('calibration')
