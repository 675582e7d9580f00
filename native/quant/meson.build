core_sources += files('encode.cpp', 'type.cpp')
