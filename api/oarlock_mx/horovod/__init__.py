"""Horovod's names, in Horovod's modules, over the copies of a script that `--replicas` started."""

from oarlock_mx._calling import missing_attribute

__version__ = "0.28.1"
"""The release whose interface this is."""

__getattr__ = missing_attribute("horovod")
