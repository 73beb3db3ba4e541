# The messages alone, so that core/ and the runtime need no gRPC.
kiln_proto_library(kiln_proto
  ROOT "${CMAKE_CURRENT_SOURCE_DIR}"
  PROTOS kiln/v1/artifact.proto kiln/v1/compiler.proto kiln/v1/diagnostic.proto kiln/v1/ir.proto)

kiln_proto_library(kiln_proto_grpc GRPC
  ROOT "${CMAKE_CURRENT_SOURCE_DIR}"
  PROTOS kiln/v1/compiler.proto)
target_link_libraries(kiln_proto_grpc PUBLIC kiln_proto)
