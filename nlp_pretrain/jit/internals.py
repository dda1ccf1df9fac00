"""Everything that the package imports from Numba and llvmlite.

Much of it is not public API, so pyproject.toml caps both versions. Review this list when raising the caps.
"""

import llvmlite
import numba
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils, config, event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

__all__ = [
    "VERSIONS",
    "Compiler",
    "FunctionCache",
    "IndexDataCacheFile",
    "JITCodeLibrary",
    "binding",
    "cgutils",
    "config",
    "cpu_target",
    "event",
    "global_compiler_lock",
    "intrinsic",
    "ir",
    "lower_builtin",
    "models",
    "njit",
    "register_jitable",
    "register_model",
    "type_callable",
    "types",
]

VERSIONS = (numba.__version__, llvmlite.__version__)
