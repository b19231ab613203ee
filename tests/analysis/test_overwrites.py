import pytest

from tests.analysis.helpers import kernels_of

PARAMETERS = "global int *out, global int *in, int n"
BEFORE = """
typedef struct { int a; short b[2]; } Tight;
typedef struct { int a; char b; } Padded;
int get(global int *p) { return *p; }
"""
WHOLE = {
    "out[i] = in[i];": 4,
    "out[get_global_id(0)] = 1; if (n) out[i] = 2;": 4,
    "int sum = 0; for (int k = 0; k < n; k++) if (in[k]) sum++; out[i] = sum;": 4,
    "out[2 * i + 1] = 1; out[i << 1] = 2;": 8,
    "global int *row = out + i * 3; row[0] = row[1] = row[2] = n;": 12,
    "((global char *)out)[i] = 1;": 1,
    "((global int4 *)out)[i] = n;": 16,
    "vstore3((int3)(n), i, out);": 12,
    "global Tight *t = (global Tight *)out + i; t->a = 1; t->b[0] = t->b[1] = 2;": 8,
}
NOT_WHOLE = [
    "",
    "out[i] += 1;",
    "out[i] = 1; in[i] = get(out);",
    "out[i] = 1; in[i] = *(n ? out : in);",
    "out[i] = 1; in[i] = *(global int *)(size_t)out;",
    "out[i] = 1; atomic_inc(out);",
    "out[i] = 1; in[i] = vload2(0, out).x;",
    "if (i < n) out[i] = 1;",
    "if (in[i]) return; out[i] = 1;",
    "for (int k = 0; k < n; k++) out[i] = k;",
    "(n ? out : in)[i] = 1;",
    "out[2 * i] = 1;",
    "out[2 * i] = 1; if (n) out[2 * i + 1] = 1;",
    "out[i + 1] = 1;",
    "out[i] = 1; out[n] = 2;",
    "out[0] = 1;",
    "out[j] = 1;",
    "out[lane] = 1;",
    "out[i * i] = 1;",
    "out[(ushort)i] = 1;",
    "((global int3 *)out)[i] = n;",
    "((global int3 *)out)[i] = 1;",
    "((global int2 *)out)[i].x = 1;",
    "vstore_half(1.0f, 2 * i, (global half *)out);",
    "global Padded *p = (global Padded *)out + i; p->a = 1; p->b = 2;",
]


@pytest.mark.parametrize("standard", ["CL1.2", "CL2.0"])
def test_a_buffer_is_overwritten_only_if_every_byte_is_written_and_none_is_read(standard):
    kernels = kernels_of([*WHOLE, *NOT_WHOLE], BEFORE, PARAMETERS, [f"-cl-std={standard}"])
    found = {body: kernel.arguments[0].overwritten_bytes_per_item for body, kernel in kernels.items()}
    assert found == WHOLE | dict.fromkeys(NOT_WHOLE, 0)
