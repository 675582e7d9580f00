core_sources += files('buffer_plan.cpp', 'expert_policy.cpp', 'graph.cpp', 'kv_rows.cpp', 'pieces.cpp', 'profile.cpp', 'weight.cpp')
