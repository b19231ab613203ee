"""Random nests of loops and guards, each written both in OpenCL C and in Python that counts its stores."""

import itertools
import random

LOOPS = [
    # The start, the condition and the next value. {v} is the counter and {e} and {f} are expressions.
    ("{e}", "{v} < {f}", "{v} + 1"),
    ("0", "{v} <= {f}", "{v} + 3"),
    ("{e}", "{v} < n", "{v} + m"),
    ("{e}", "{v} >= 0", "{v} - 1"),
    ("n", "{v} > {f}", "{v} - 2"),
    ("1", "{v} < {f}", "{v} * 2"),
    ("1", "{v} <= {f}", "{v} * 3"),
    ("{e}", "{v} > 0", "{v} >> 1"),
    ("{e}", "{v} > 1", "({v} + 1) >> 1"),
    ("0", "{v} * {v} < {f}", "{v} + 1"),
    ("0", "{v} < {e} && {v} < {f}", "{v} + 1"),
    ("0", "{v} != m", "{v} + 1"),
]
VALUES = [
    "{a}",
    "{a}",
    "{a} + {b}",
    "{a} - {b}",
    "min({a}, {b})",
    "max({a}, 3)",
    "2 * {a} + 1",
    "n - {a}",
    "5",
]
TESTS = ["{e} < {f}", "{e} >= {f}", "{e} == {f}", "{e} != {f}", "({a} & 3) == 1", "{a} > 2 && {a} < 9"]
PROLOGUE = "int x = get_global_id(0), y = get_global_id(1), lane = get_local_id(0);"


class RandomKernel:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._stores = 0
        self.name = f"random_{seed}"
        c, python = self._block(["x", "y", "lane", "n", "m"], 0, in_loop=False)
        self.source = (
            f"kernel void {self.name}(volatile global int *out, int n, int m) {{ {PROLOGUE} {c} }}\n"
        )
        self._python = "def item(x, y, lane, n, m, out):\n" + "\n".join(_indented(python))

    def stores(self, global_size, local_size, n, m):
        names = {}
        exec(self._python.replace("&&", "and").replace("||", "or"), names)
        out = [0]
        for x, y in itertools.product(*map(range, global_size)):
            names["item"](x, y, x % local_size[0], n, m, out)
        return out[0]

    def _fill(self, template, names, **more):
        def value():
            a, b = self._random.sample(names, 2)
            return "(" + self._random.choice(VALUES).format(a=a, b=b) + ")"

        return template.format(e=value(), f=value(), a=self._random.choice(names), **more)

    def _test(self, names):
        tests = [self._fill(self._random.choice(TESTS), names) for _ in range(self._random.choice([1, 1, 2]))]
        return self._random.choice([" && ", " || "]).join(f"({test})" for test in tests)

    def _block(self, names, depth, in_loop):
        c, python = "", []
        for _ in range(self._random.choice([1, 2])):
            kind = self._random.choice(["loop", "loop", "if", "leave"]) if depth < 3 else "store"
            more_c, more_python = getattr(self, f"_{kind}")(names, depth, in_loop)
            c, python = c + more_c, python + more_python
        more_c, more_python = self._store(names, depth, in_loop)
        return c + more_c, python + more_python

    def _store(self, names, depth, in_loop):
        self._stores += 1
        return f"out[{self._stores}] = {names[-1]};", ["out[0] += 1"]

    def _leave(self, names, depth, in_loop):
        word, test = self._random.choice(["break", "return"]) if in_loop else "return", self._test(names)
        return f"if ({test}) {word};", [f"if {test}: {word}"]

    def _if(self, names, depth, in_loop):
        test = self._test(names)
        c, python = self._block(names, depth + 1, in_loop)
        return f"if ({test}) {{ {c} }}", [f"if {test}:", *_indented(python)]

    def _loop(self, names, depth, in_loop):
        v = f"k{depth}"
        start, test, after = (self._fill(part, names, v=v) for part in self._random.choice(LOOPS))
        c, python = self._block([*names, v], depth + 1, in_loop=True)
        lines = [f"{v} = {start}", f"while {test}:", *_indented([*python, f"{v} = {after}"])]
        return f"for (int {v} = {start}; {test}; {v} = {after}) {{ {c} }}", lines


def _indented(lines):
    return [f"    {line}" for line in lines]
