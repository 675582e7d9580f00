core_sources += files(
  'byte_stream.cpp',
  'checkpoints.cpp',
  'crc32.cpp',
  'editing.cpp',
  'key_rotation.cpp',
  'memory.cpp',
  'page_list.cpp',
  'page_pool.cpp',
  'saved_sequences.cpp',
  'sequence.cpp',
)
