kiln_library(kiln_core_passes
  SOURCES
    instruments.cc
    passes.cc
    pipeline.cc
  DEPS kiln_core_interp kiln_core_text kiln_core_verify)
