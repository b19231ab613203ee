from clmap.analysis.program import analyse
from clmap.analysis.summary import LaunchShape
from clmap.analysis.work.estimate import estimate_work

PARAMETERS = "global float *a, global float *b, global int *idx, int n"
PROLOGUE = "int i = get_global_id(0), j = get_global_id(1), lane = get_local_id(0);"


def kernel_of(source, *options, **more):
    (kernel,) = analyse(source, options, **more).kernels.values()
    return kernel


def kernels_of(bodies, before="", parameters=PARAMETERS, options=()):
    """One program for many cases keeps the tests quick. The result is keyed by body."""
    bodies = list(bodies)
    source = before + "".join(
        f"\nkernel void k{number}({parameters}) {{ {PROLOGUE}\n{body}\n}}"
        for number, body in enumerate(bodies)
    )
    kernels = analyse(source, options).kernels
    return {body: kernels[f"k{number}"] for number, body in enumerate(bodies)}


def work_of(kernel, global_size, local_size=None, **values):
    given = {at: values[a.name] for at, a in enumerate(kernel.arguments) if a.name in values}
    scalars = {at: value for at, value in given.items() if kernel.arguments[at].kind == "value"}
    buffers = {at: value for at, value in given.items() if at not in scalars}
    return estimate_work(kernel, LaunchShape(global_size, local_size, scalars, buffers))
