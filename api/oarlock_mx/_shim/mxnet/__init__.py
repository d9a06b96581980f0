"""Makes `import mxnet` give `oarlock_mx`. The launcher puts the folder above on PYTHONPATH, for children too."""

from oarlock_mx._aliasing import become_mxnet
from oarlock_mx._visible_cards import keep_to_own_cards

keep_to_own_cards()
become_mxnet()
