kiln_test(io_test
  SOURCES diagnostics_test.cc file_test.cc safetensors_test.cc
  DEPS kiln_io
  LABELS io)
