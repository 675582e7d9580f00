core_sources += files('codebooks.cpp', 'type.cpp')
subdir('encode')
subdir('feedback')
