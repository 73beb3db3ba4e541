# In dependency order. Nothing here is installed, and nothing uses gRPC or a GPU.
add_subdirectory(support)
add_subdirectory(ir)
add_subdirectory(wire)
add_subdirectory(text)
add_subdirectory(network)
add_subdirectory(verify)
add_subdirectory(interp)
add_subdirectory(passes)
