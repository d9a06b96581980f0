# The checks need the stand-ins in place of the real libraries, so test_stand_ins.py runs them in another process.
collect_ignore = ["site", "checks"]
