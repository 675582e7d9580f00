core_sources += files('buffer_plan.cpp', 'graph.cpp')
