"""The emulator itself."""

import numpy as np
import pytest


@pytest.mark.slow
def test_the_emulation_notices_a_missing_or_uneven_barrier(emulated):
    def reverse(barrier):
        body = f"__shared__ Int all[256]; Int i = threadIdx.x; all[i] = i; {barrier}; out[i] = all[255 - i];"
        source = f'typedef long long Int;\n#define KERNEL extern "C" void\nKERNEL turn(Int* out) {{ {body} }}'
        out = emulated.zeros(256, np.int64)
        emulated.RawModule(code=source).get_function("turn")((1,), (256,), (out,))
        return out.tolist() == list(reversed(range(256)))

    assert reverse("__syncthreads()") and not reverse("")
    with pytest.raises(AssertionError, match="barrier"):
        reverse("if (threadIdx.x) __syncthreads()")
