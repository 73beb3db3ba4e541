# The benchmarks use this too.
kiln_library(kiln_process_harness
  SOURCES process.cc raw_channel.cc
  DEPS kiln_client kiln_host absl::function_ref
  PRIVATE_DEPS gRPC::grpc++)

kiln_test(e2e_test
  SOURCES compile_test.cc fixtures.cc lifecycle_test.cc local_daemon_test.cc programs_test.cc
  DEPS kiln_process_harness kiln_runtime nlohmann_json::nlohmann_json
  LABELS e2e)
add_dependencies(e2e_test kiln kiln-example-layer-norm kilnd)
