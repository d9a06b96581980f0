"""Makes `import mxnet` give `oarlock_mx`. The launcher puts the folder above on PYTHONPATH, for children too."""

from oarlock_mx._aliasing import become_mxnet

become_mxnet()
