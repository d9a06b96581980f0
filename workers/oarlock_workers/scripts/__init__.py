"""Running an MXNet program, for `oarlock run` and for a script job."""
