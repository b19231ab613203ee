"""Reads IR as llvmlite prints it, which is one fixed form whatever the input looked like.

llvmlite's own objects cost a foreign call for each operand, and before 0.41 give neither a phi's blocks nor
a type's members.
"""

import re

from clmap.analysis.ir.library import builtin
from clmap.analysis.ir.module import (
    ASSEMBLY,
    CASTS,
    FLOAT_BINARY,
    INT_BINARY,
    Function,
    Instruction,
    Module,
    Value,
    Variable,
)
from clmap.analysis.ir.types import GPU_SPACES, OTHER, SPIR_SPACES, Type, Types

_NAME = r"[\w.$-]+"
_QUOTED_NAME = re.compile(r'(?:(?<=[ (][%@])|(?<=^[%@])|^)"([^"\n]*)"', re.M)
_QUOTED_PREFIX = "quoted.name."
_FUNCTION = re.compile(rf"^define ([^@\n]*)@({_NAME})\(([^\n]*)\{{\n(.*?)^\}}", re.M | re.S)
_VARIABLE = re.compile(
    rf"^(@{_NAME}) = (?:\w+ )*?(?:addrspace\((\d+)\) )?(?:\w+ )*?(global|constant) .*", re.M
)
_SWITCH = re.compile(r"(^  switch .*) \[\n((?:    .*\n)*)  \]", re.M)
_TRAILER = re.compile(r", (?:align \d|![a-zA-Z]|addrspace\().*| ; .*")
_FLAGS = re.compile(
    r"(?:(?:nuw|nsw|nusw|exact|disjoint|nneg|samesign|inbounds|volatile|atomic|weak|fast|nnan|ninf|nsz|arcp"
    r"|contract|afn|reassoc|\w+_func|\w+_kernel|\w*cc|zeroext|signext|noundef|nonnull|noalias|inreg|align \d+"
    r"|(?:range|nofpclass|dereferenceable\w*|addrspace)\([^)]*\)) )*"
)
_ORDERING = re.compile(
    r"(?: syncscope\(.*?\))?(?: (?:unordered|monotonic|acquire|release|acq_rel|seq_cst))+$"
)
_PUNCTUATION = re.compile(r"[(\[{<,>}\])]")
_FLAT_LIST = re.compile(r" ?[\w%@.-][\w%@.,+* -]*(?:\(\d\)[\w%@.,+* -]*)*")
_CALLEE = re.compile(rf"([@%]{_NAME})\(")
_LABEL = re.compile(rf"label %({_NAME})")
_MARKERS = ("llvm.lifetime.", "llvm.dbg.", "llvm.assume", "llvm.experimental.noalias", "llvm.invariant.")
_BOOLEAN = Type("int", 1, 1, 1, 1)


def parse(text: str) -> Module:
    if any(opening in text for opening in ('%"', '@"', '\n"')):
        text = _QUOTED_NAME.sub(lambda name: _QUOTED_PREFIX + _unescape(name[1]).hex(), text)
    spaces = GPU_SPACES if re.search(r'^target triple = "(amdgcn|nvptx)', text, re.M) else SPIR_SPACES
    structs = dict(re.findall(rf"^(%{_NAME}) = type (.*)", text, re.M))
    defined = list(_FUNCTION.finditer(text))
    reader = _Reader(Types(structs, spaces), {match[2] for match in defined})
    metadata = dict(re.findall(r"^!(\d+) = !\{(.*)\}", text, re.M))
    functions = [reader.function(match, metadata) for match in defined]
    variables = {
        match[1]: Variable(spaces.get(int(match[2] or 0), "private"), match[3] == "constant", match[0])
        for match in _VARIABLE.finditer(text)
    }
    return Module({function.name: function for function in functions}, variables, structs)


def source_name(name: str) -> str:
    """A function's or parameter's name as its source spells it."""
    name = name.lstrip("%")
    if name.startswith(_QUOTED_PREFIX):
        return bytes.fromhex(name.removeprefix(_QUOTED_PREFIX)).decode(errors="replace")
    return name


def _unescape(text: str) -> bytes:
    return re.sub(rb"\\([0-9A-F]{2})", lambda code: bytes([int(code[1], 16)]), text.encode())


def _split(text: str) -> list[str]:
    """The items of a list, up to the bracket that closes it."""
    if _FLAT_LIST.fullmatch(text):
        return text.strip().split(", ")
    items, depth, start, end = [], 0, 0, len(text)
    for mark in _PUNCTUATION.finditer(text):
        if mark[0] != ",":
            depth += 1 if mark[0] in "([{<" else -1
            if depth < 0:
                end = mark.start()
                break
        elif depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    last = text[start:end].strip()
    return [*items, last] if last else items


def _after_flags(text: str) -> int:
    flags = _FLAGS.match(text)
    return flags.end() if flags else 0


def _metadata_items(node: str) -> list[str]:
    items = re.findall(r'!"([^"]*)"|i32 (\d+)', node)
    return [number or _unescape(text).decode(errors="replace") for text, number in items]


class _Reader:
    def __init__(self, types: Types, own_functions: set[str]) -> None:
        self._types, self._own_functions = types, own_functions
        self._values: dict[str, Value] = {}

    def function(self, match: re.Match[str], metadata: dict[str, str]) -> Function:
        prefix, name, signature, body = match.groups()
        parameters = [item for item in _split(signature) if item != "..."]
        by_value = {
            position: self._types.read(item, found.end())[0]
            for position, item in enumerate(parameters)
            if (found := re.search(r" by(?:val|ref)\(", item))
        }
        attached = re.findall(r" !(\w+) !(\d+)", signature)
        notes = {key: _metadata_items(metadata.get(node, "")) for key, node in attached}
        is_kernel = "_kernel " in prefix or "kernel_arg_addr_space" in notes
        function = Function(name, tuple(map(self._value, parameters)), by_value, is_kernel, notes, body)
        # An unnamed entry block takes the number after the unnamed parameters.
        label = str(sum(parameter.text[1:].isdigit() for parameter in function.parameters))
        for line in _SWITCH.sub(_switch_on_one_line, body).splitlines():
            if line[:1] not in ("", " ", ";"):
                label = line.partition(":")[0]
            elif line[:2] == "  " and line[2] not in " ;#":
                step = self._instruction(line[2:])
                if not step.detail.startswith(_MARKERS):
                    function.blocks.setdefault(label, []).append(step)
                    function.definitions[step.name] = step
        function.definitions.pop("", None)
        return function

    def _value(self, text: str) -> Value:
        if text not in self._values:
            kind, end = self._types.read(text)
            rest = text[end:].strip()
            self._values[text] = Value(kind, rest if rest.endswith((*")>]}",)) else rest.rpartition(" ")[2])
        return self._values[text]

    def _instruction(self, line: str) -> Instruction:
        name = ""
        if line[0] == "%":
            name, _, line = line.partition(" = ")
        opcode, _, rest = _TRAILER.sub("", line).partition(" ")
        if opcode in ("tail", "musttail", "notail"):
            opcode, _, rest = rest.partition(" ")
        end = _after_flags(rest)
        flags, rest = rest[:end], rest[end:]
        step = Instruction(name, opcode)
        if opcode in INT_BINARY or opcode in FLOAT_BINARY:
            step.operands, step.detail = self._pair(rest), flags
            step.type = step.operands[0].type
        elif opcode in CASTS:
            source, _, target = rest.rpartition(" to ")
            step.operands, step.type = (self._value(source),), self._types.read(target)[0]
        elif opcode in ("icmp", "fcmp"):
            step.detail, _, rest = rest.partition(" ")
            step.operands, step.type = self._pair(rest), _BOOLEAN
        elif opcode in ("br", "switch"):
            step.labels = tuple(_LABEL.findall(rest))
            step.operands = tuple(self._value(item) for item in _split(rest) if not item.startswith("label "))
        elif opcode == "call":
            self._call(step, rest)
            is_own = step.detail in self._own_functions
            step.builtin = ("unknown", step.detail) if is_own else builtin(step.detail)
        elif opcode == "phi":
            step.type, end = self._types.read(rest)
            pairs = [_split(item[1:]) for item in _split(rest[end:])]
            step.operands = tuple(Value(step.type, value) for value, _ in pairs)
            step.labels = tuple(label[1:] for _, label in pairs)
        elif opcode not in ("unreachable", "fence"):
            step.detail = flags
            self._listed(
                step, _split(_ORDERING.sub("", rest) if "atomic" in line or "xchg" in line else rest)
            )
        return step

    def _pair(self, text: str) -> tuple[Value, Value]:
        first, second = _split(text)
        left = self._value(first)
        return left, Value(left.type, second)

    def _call(self, step: Instruction, text: str) -> None:
        step.type = self._types.read(text)[0]
        callee = _CALLEE.search(text)
        if " asm " in text or callee is None:
            step.detail = ASSEMBLY if " asm " in text else "%"
            return
        step.detail = callee[1].removeprefix("@")
        if not step.detail.startswith(_MARKERS):
            step.operands = tuple(map(self._value, _split(text[callee.end() :])))

    def _listed(self, step: Instruction, items: list[str]) -> None:
        """The instructions whose operands each come with a type."""
        opcode = step.opcode
        if opcode in ("load", "getelementptr", "alloca"):
            step.element = self._types.read(items.pop(0))[0]
        elif opcode == "atomicrmw":
            items[0] = items[0].partition(" ")[2]
        step.operands = tuple(self._value(item) for item in items if not item.isdigit())
        if opcode == "load":
            step.type = step.element
        elif opcode == "alloca":
            step.type = self._types.pointer(0)
        elif opcode in ("select", "atomicrmw"):
            step.type = step.operands[1].type
        elif opcode == "extractelement":
            step.type = step.operands[0].type.members[0]
        elif opcode == "extractvalue":
            step.type = step.operands[0].type
            for index in map(int, items[1:]):
                step.type = step.type.members[index if step.type.kind == "struct" else 0]
        elif opcode not in ("store", "ret", "cmpxchg"):
            step.type = step.operands[0].type if step.operands else OTHER


def _switch_on_one_line(match: re.Match[str]) -> str:
    return ", ".join([match[1], *(case.strip() for case in match[2].splitlines())])
