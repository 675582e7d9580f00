foreach name : [
]
  families += name
  family_sources += files(name + '.cpp')
endforeach
