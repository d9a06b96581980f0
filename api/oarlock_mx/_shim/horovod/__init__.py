"""Makes `import horovod` give `oarlock_mx.horovod`."""

from oarlock_mx._aliasing import serve_as
from oarlock_mx._visible_cards import keep_to_own_cards

keep_to_own_cards()
serve_as("horovod", "oarlock_mx.horovod")
