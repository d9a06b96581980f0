# The checks need the null GPU beneath the libraries, so test_real_libraries.py runs them in another process.
collect_ignore = ["site", "checks"]
