core_sources += files(
  'buffer.cpp',
  'digest.cpp',
  'log.cpp',
  'machine.cpp',
  'mapped_file.cpp',
  'quote.cpp',
  'thread_pool.cpp',
)
