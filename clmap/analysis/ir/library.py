"""What OpenCL's built-in functions and LLVM's intrinsics do."""

import re
from functools import lru_cache

GROUP_QUERIES = (
    *("get_local_id", "get_local_size", "get_enqueued_local_size", "get_local_linear_id"),
    *("get_group_id", "get_num_groups"),
)
_ITEM_QUERIES = "get_global_id get_global_size get_global_offset get_work_dim get_global_linear_id"
_TRANSCENDENTAL = """
    acos acosh acospi asin asinh asinpi atan atan2 atanh atanpi atan2pi cbrt cos cosh cospi erf erfc exp
    exp2 exp10 expm1 hypot lgamma lgamma_r log log2 log10 log1p pow powi pown powr rootn rsqrt sin sincos
    sinh sinpi sqrt tan tanh tanpi tgamma
"""
_ARITHMETIC = """
    abs abs_diff add_sat all any bitreverse bitselect bswap ceil clamp clz copysign ctlz ctpop cttz ctz
    degrees fabs fdim floor fmax fmin fract frexp fshl fshr hadd ilogb is ldexp logb max maximum maxmag
    maxnum min minimum minmag minnum mix modf mul24 mul_hi nan nearbyint nextafter popcount radians rhadd
    rint rotate round sadd scmp select sign signbit smax smin smoothstep smul ssub step sub_sat trunc uadd
    ucmp umax umin umul upsample usub isequal isfinite isgreater isgreaterequal isinf isless islessequal
    islessgreater isnan isnormal isnotequal isordered isunordered vector
"""
_NAMED = {
    "query": " ".join((_ITEM_QUERIES, *GROUP_QUERIES)),
    "transcendental": _TRANSCENDENTAL,
    "arithmetic": _ARITHMETIC,
    "multiply_add": "fma fmuladd mad mad24 mad_hi mad_sat",
    "division": "divide fmod recip remainder remquo",
    "geometric": "cross distance dot length normalize",
    "barrier": "barrier work_group_barrier wait_group_events",
    "copy": "memcpy memmove",
    "fill": "memset",
    "group_copy": "async_work_group_copy async_work_group_strided_copy",
    "fence": "mem_fence read_mem_fence write_mem_fence atomic_work_item_fence",
    "free": "prefetch shuffle shuffle2 expect __translate_sampler_initializer",
    "printf": "printf",
}
_KINDS = {name: kind for kind, names in _NAMED.items() for name in names.split()}
_PATTERNS = {
    "vload": r"vload(a?_half)?\d*",
    "vstore": r"vstore(a?_half)?\d*(_rt[enpz])?",
    "atomic": r"atom(ic)?_(add|sub|xchg|inc|dec|cmpxchg|min|max|and|or|xor)"
    r"|atomic_(init|load|store|exchange|compare_exchange_\w+|fetch_\w+|flag_\w+)(_explicit)?",
    "free": r"convert_(u?(char|short|int|long)|half|float|double)\d*(_sat)?(_rt[enpz])?",
    "sub_group": r"\w*sub_group\w*",
    "pipe": r"\w*_pipe\w*",
    "enqueue": r"_*(enqueue_\w+|get_kernel_\w+|get_default_queue|ndrange_\dD|\w+_event\w*)",
    "barrier": r"work_group_(all|any|broadcast|(reduce|scan_(in|ex)clusive)_(add|min|max))",
    "image": r"(read|write)_image\w+|get_image_\w+",
}


@lru_cache(maxsize=4096)
def builtin(symbol: str) -> tuple[str, str]:
    """A called function's kind (`unknown` for any that is not standard) and its plain name."""
    if symbol.startswith("llvm."):
        name = symbol.split(".")[1]
    elif mangled := re.match(r"_Z(\d+)", symbol):
        name = symbol[mangled.end() :][: int(mangled[1])]
    else:
        name = symbol
    plain = re.sub(r"^(native|half|fast)_", "", name)
    if plain in _KINDS:
        return _KINDS[plain], plain
    return next((kind for kind, form in _PATTERNS.items() if re.fullmatch(form, name)), "unknown"), name


def only_reads(symbol: str, position: int) -> bool:
    """Whether a built-in is known neither to write through this pointer operand nor to keep it."""
    kind, name = builtin(symbol)
    return name == "prefetch" or (kind in ("vload", "copy", "group_copy") and position == 1)
