core_sources += files(
  'file.cpp',
  'format.cpp',
  'identify.cpp',
  'metadata.cpp',
  'reader.cpp',
  'split.cpp',
  'staged_file.cpp',
  'writer.cpp',
  system / 'disk.cpp',
)
