kiln_library(kiln_core_text
  SOURCES lexer.cc parser.cc printer.cc scopes.cc token_reader.cc type_parser.cc
  DEPS kiln_core_ir
  PRIVATE_DEPS kiln_core_wire)
