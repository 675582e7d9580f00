capi_sources += files(
  'boundary.cpp',
  'gguf.cpp',
  'sampler.cpp',
  'vocab.cpp',
)
