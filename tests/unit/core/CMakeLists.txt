# One program for all of core/: linking and GoogleTest's headers cost more than the tests do.
kiln_test(core_test
  SOURCES
    ownership_test.cc
    programs.cc
  DEPS kiln_core_passes kiln_core_wire
  LABELS core)
