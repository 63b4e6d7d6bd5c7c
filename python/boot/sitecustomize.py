"""The way into a Python program: `hotlap run` puts this directory first in PYTHONPATH.

Any Python that the job starts runs this file, however old, so it keeps to syntax that all accept.
"""

import os
import sys

try:
    if sys.version_info >= (3, 8):
        __import__("_hotlap_hooks").join_run()
except Exception:
    pass  # `hotlap run` notices a PyTorch that was not hooked, and says so

# Step out of the way, and run the sitecustomize that this one hides. If there is none, the
# ImportError is the one that Python expects.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
# Python 2 empties a module that nothing refers to, even while it runs.
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
