"""How far along a ray a classifier flips, whether that is provably first, and in which layer."""

from importlib.metadata import version

import lazy_loader

__version__ = version("rayprobe")

# The stub beside this file lists the public names. Each is imported on first use, so that `--help`
# and a plugin's hook module do not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
