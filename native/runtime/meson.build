core_sources += files('batch.cpp', 'context.cpp', 'input_statistics.cpp', 'options.cpp', 'outputs.cpp')

subdir('calibration')
