# Everything but the transport, so that its tests need no gRPC.
kiln_library(kiln_service
  SOURCES
    caching_handler.cc
    fan_out_handler.cc
    log.cc
    memory_cache.cc
    request_key.cc
    service.cc
    worker_main.cc
    worker_pool.cc
    worker_process.cc
    worker_protocol.cc
  DEPS kiln_host kiln_proto kiln_support absl::cord absl::flat_hash_map
  PRIVATE_DEPS kiln_core OpenSSL::Crypto spdlog::spdlog Threads::Threads)

kiln_program(kilnd
  SOURCES daemon.cc detach.cc listener.cc main.cc rpc_call.cc rpc_server.cc
  DEPS kiln_service kiln_proto_grpc absl::time CLI11::CLI11 gRPC::grpc++_reflection)
set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS "KILN_VERSION=\"${PROJECT_VERSION}\"")
