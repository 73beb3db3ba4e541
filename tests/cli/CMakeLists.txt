kiln_python_test(cli_test cli_test.py)
