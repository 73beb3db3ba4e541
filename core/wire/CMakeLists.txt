kiln_library(kiln_core_wire
  SOURCES decode.cc encode.cc references.cc
  DEPS kiln_core_ir kiln_proto)
