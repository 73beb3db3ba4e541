kiln_python_test(cli_test cli_test.py)
kiln_python_test(opt_test opt_test.py)
set_tests_properties(opt_test PROPERTIES LABELS core)
