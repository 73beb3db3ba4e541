kiln_test(client_tests
  SOURCES address_test.cc builder_test.cc
  DEPS kiln_client kiln_host
  LABELS client)
