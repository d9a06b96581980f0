"""Makes `import mxnet` give `oarlock_mx`. The launcher puts this folder's parent on PYTHONPATH, for child processes too."""

from oarlock_mx._aliasing import become_mxnet

become_mxnet()
