capi_sources += files(
  'batch.cpp',
  'boundary.cpp',
  'context.cpp',
  'gguf.cpp',
  'layout.cpp',
  'library.cpp',
  'memory.cpp',
  'model.cpp',
  'sampler.cpp',
  'sampler_handle.cpp',
  'type.cpp',
  'vocab.cpp',
)
