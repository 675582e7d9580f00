core_sources += files('encode_rows.cpp', 'feedback.cpp', 'rounder.cpp', 'strips.cpp')
