core_sources += files(
  'builder.cpp',
  'families.cpp',
  'image.cpp',
  'media.cpp',
  'projector.cpp',
  'runner.cpp',
  'tower.cpp',
  'vision.cpp',
)

subdir('families')
