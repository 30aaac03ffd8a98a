"""CEL's syntax tree, and what can be read from it.

The CEL library hands out a parsed expression only as bytes: the message `ParsedExpr` of the spec's
syntax.proto. No small package has that message's classes, so its fields are declared here.
"""

from collections.abc import Iterator
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

Expr = Any  # a protobuf message whose class is made at import

# Each field is `name number type`, and `*` marks a list. Ids are left out: they are kept as unknown fields.
_MESSAGES = {
    "Parsed": "expr 2 Expr",
    "Expr": "const 3 Const, ident 4 Ident, select 5 Select, call 6 Call, list 7 List, map 8 Map, loop 9 Loop",
    "Const": "null 1 int32, bool 2 bool, int 3 int64, uint 4 uint64, double 5 double, string 6 string, "
    "bytes 7 bytes",
    "Ident": "name 1 string",
    "Select": "operand 1 Expr, field 2 string, test_only 3 bool",
    "Call": "target 1 Expr, function 2 string, args 3 *Expr",
    "List": "elements 1 *Expr",
    "Map": "entries 2 *Entry",
    "Entry": "key 3 Expr, value 4 Expr",
    "Loop": "variable 1 string, range 2 Expr, start 4 Expr, condition 5 Expr, step 6 Expr, result 7 Expr",
}


def _parsed_class() -> Any:
    file, types = descriptor_pb2.FileDescriptorProto(name="syntax.proto"), descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, kind in map(str.split, fields.split(",")):
            label = types.LABEL_REPEATED if kind.startswith("*") else types.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if kind.islower():
                field.type = getattr(types, f"TYPE_{kind.upper()}")
            else:
                field.type_name = kind.removeprefix("*")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Parsed"))


_Parsed = _parsed_class()


class Tree:
    """A parsed expression. A change to `root` or below shows in `serialize()`."""

    def __init__(self, serialized: bytes) -> None:
        self._envelope = any_pb2.Any.FromString(serialized)
        self._parsed = _Parsed.FromString(self._envelope.value)
        self.root: Expr = self._parsed.expr

    def serialize(self) -> bytes:
        self._envelope.value = self._parsed.SerializeToString()
        return self._envelope.SerializeToString()


def walk(node: Expr, loops: dict[str, Expr] | None = None) -> Iterator[tuple[Expr, dict[str, Expr]]]:
    """Each node, with the variables of the macros around it. Each stands for the `root` of its range."""
    loops = loops or {}
    yield node, loops
    if node.HasField("loop"):
        yield from walk(node.loop.range, loops)
        yield from walk(node.loop.step, {**loops, node.loop.variable: root(node.loop.range, loops)})
        return
    children = [*operands(node), *node.list.elements]
    children += [part for entry in node.map.entries for part in (entry.key, entry.value)]
    for child in [node.select.operand] if node.HasField("select") else children:
        yield from walk(child, loops)


def operands(node: Expr) -> list[Expr]:
    """Of a call, `a.f(b)` and `f(a, b)` alike."""
    return [*([node.call.target] if node.call.HasField("target") else []), *node.call.args]


def root(node: Expr, loops: dict[str, Expr]) -> Expr:
    """Where a path such as `args.items[0].price` starts."""
    if node.HasField("select"):
        return root(node.select.operand, loops)
    if node.call.function == "_[_]":
        return root(node.call.args[0], loops)
    return loops.get(node.ident.name, node)


def field_read(node: Expr) -> tuple[Expr, str] | None:
    """The holder and the name in `holder.name` or `holder["name"]`."""
    if node.HasField("select") and not node.select.test_only:
        return node.select.operand, node.select.field
    if node.call.function == "_[_]" and node.call.args[1].const.HasField("string"):
        return node.call.args[0], node.call.args[1].const.string
    return None


def field_tested(node: Expr) -> tuple[Expr, str] | None:
    """The holder and the name in `has(holder.name)` or `"name" in holder`."""
    if node.select.test_only:
        return node.select.operand, node.select.field
    if node.call.function == "@in" and node.call.args[0].const.HasField("string"):
        return node.call.args[1], node.call.args[0].const.string
    return None


def constant(node: Expr) -> Any:
    """The value of a literal other than null, or None."""
    return next((value for field, value in node.const.ListFields() if field.name != "null"), None)


def alike(one: Expr, other: Expr) -> bool:
    """Whether two nodes say the same, wherever they stand and however they are spaced."""
    copies = [type(node).FromString(node.SerializeToString()) for node in (one, other)]
    for copy in copies:
        copy.DiscardUnknownFields()
    return bool(copies[0] == copies[1])
