core_sources += files(
  'builder.cpp',
  'families.cpp',
  'image.cpp',
  'media.cpp',
  'mel.cpp',
  'projector.cpp',
  'runner.cpp',
  'sound.cpp',
  'tower.cpp',
  'vision.cpp',
)

subdir('families')
