core_sources += files(
  'byte_bpe.cpp',
  'markers.cpp',
  'pretokenizer.cpp',
  'sentencepiece.cpp',
  'special_tokens.cpp',
  'token_table.cpp',
  'unicode.cpp',
  'vocab.cpp',
)
