core_sources += files('allocation.cpp', 'calibration.cpp', 'encoding.cpp', 'layer_inputs.cpp', 'reader.cpp', 'survey.cpp')
