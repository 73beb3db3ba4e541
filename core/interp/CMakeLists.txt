kiln_library(kiln_core_interp
  SOURCES
    liveness.cc
    scalar_ops.cc
  DEPS kiln_core_network)
