"""Rewriting a function, so that its `if`, `and`, `or` and `not` can test nodes.

On plain values the new code does just what the old did. The user's own functions that it calls are
rewritten too, when they are called.
"""

import __future__

import ast
import copy
import functools
import inspect
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from raydali.pipeline import _branching

F = TypeVar("F", bound=Callable[..., Any])

_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
_INTROSPECTING = {"locals", "vars", "eval", "exec"}  # these would see our variables
_MOST_NODES = 20_000  # nested returns can double the code
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CHANGING = ("append", "extend", "insert", "update")
_RESULT = "_the_result"

# Capitals stand for parts of the original statement.
_IF = """
{it} = _branching_.If(TEST, {names!r}, {grown!r}, _locals_(), {obstacle!r})
if {it}.may_hold:
    BODY
if {it}.per_sample:
    [{targets}] = {it}.undo(_locals_())
if {it}.may_fail:
    ORELSE
if {it}.per_sample:
    [{targets}] = {it}.join(_locals_())
"""


def do_not_convert(function: F) -> F:
    """Leaves a function, and those that it calls, as they are under `enable_conditionals`."""
    function._do_not_convert = True  # type: ignore[attr-defined]
    return function


def converted(function: Any) -> Any:
    """The rewritten function. Anything else, or one without source code, is returned as it is."""
    if isinstance(function, types.MethodType):
        return types.MethodType(converted(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(converted(function.func), *function.args, **function.keywords)
    if not isinstance(function, types.FunctionType):
        call = inspect.getattr_static(type(function), "__call__", None)
        own = isinstance(call, types.FunctionType) and not isinstance(function, type)
        return types.MethodType(converted(call), function) if own else function
    if _is_foreign(function) or hasattr(function, "_do_not_convert"):
        return function
    if (code := _rewritten(function.__code__, function.__code__.co_filename)) is None:
        return function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple({**cells, **_HELPERS}[name] for name in code.co_freevars)
    new = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


_HELPERS = {
    "_branching_": types.CellType(_branching),
    "_converted_": types.CellType(converted),
    "_locals_": types.CellType(locals),
}


def _is_foreign(function: types.FunctionType) -> bool:
    """Whether it is ours, or belongs to an installed module that has nothing to do with us."""

    def ours(name: object) -> bool:
        return str(name).partition(".")[0] == "raydali"

    file, module = function.__code__.co_filename, function.__globals__
    if ours(module.get("__name__")):
        return True
    homes = (
        value.__name__ if inspect.ismodule(value) else value.__module__
        for value in list(module.values())
        if type(value) in (types.ModuleType, types.FunctionType, type)
    )
    installed = file.startswith(_STANDARD_LIBRARY) or "-packages" in file
    return installed and not any(map(ours, homes))


@functools.lru_cache(maxsize=256)
def _rewritten(code: types.CodeType, filename: str) -> types.CodeType | None:
    suspends = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    if code.co_flags & suspends or code.co_name == "<lambda>" or _INTROSPECTING & {*code.co_names}:
        return None
    try:
        lines, first = inspect.getsourcelines(code)
        indented = lines[0][0].isspace()
        tree: Any = ast.parse("if 1:\n" * indented + "".join(lines)).body[0]
    except (OSError, SyntaxError):
        return None
    definition = ast.increment_lineno(tree.body[0] if indented else tree, first - 1 - indented)
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
        return None
    if any(_is_private(getattr(n, "attr", None) or getattr(n, "id", "")) for n in ast.walk(tree)):
        return None  # outside its class, Python would spell such a name differently

    definition.name = "_rewritten_"  # so that the old name means what it did
    shared = {n for s in _within(definition.body) if isinstance(s, ast.Global) for n in s.names}
    try:
        if not _facts(_compiled(definition, code)) <= _facts(code):
            return None  # the file has been edited since it was imported
        returned = ast.Return(ast.Name(_RESULT, ast.Load()))
        body = ast.Module([*_without_returns(definition.body), returned], [])
        definition.body = _Rewriter(shared).visit(body).body
        return _compiled(definition, code)
    except (SyntaxError, RecursionError):
        return None


def _compiled(definition: ast.FunctionDef, old: types.CodeType) -> types.CodeType:
    # Inside another function, the variables that it had from outside come through cells again.
    module: Any = ast.parse(f"def outer({', '.join([*_HELPERS, *old.co_freevars])}): pass")
    module.body[0].body = [definition]
    flags = old.co_flags & __future__.annotations.compiler_flag
    new: types.CodeType = compile(
        ast.fix_missing_locations(module), old.co_filename, "exec", flags, True
    )
    for name in ("outer", definition.name):
        new = next(c for c in new.co_consts if isinstance(c, types.CodeType) and c.co_name == name)
    return new.replace(co_name=old.co_name)


def _facts(code: types.CodeType) -> set[object]:
    """The names and the constants in it, but for those that say where it was defined."""
    plain = (c for c in code.co_consts if not isinstance(c, types.CodeType))
    return {*code.co_names, *(c for c in plain if "<locals>" not in str(c))}


def _is_private(name: str) -> bool:
    return name.startswith("__") and not name.endswith("__")


def _without_returns(block: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The block with each `return` as an assignment. What follows an `if` moves into it."""
    for place, statement in enumerate(block):
        if isinstance(statement, ast.Return):
            return [*block[:place], ast.copy_location(_result(statement.value), statement)]
        if isinstance(statement, ast.If) and any(
            isinstance(inner, ast.Return) for inner in _within([statement])
        ):
            rest = list(block[place + 1 :])
            statement.body = _without_returns(statement.body + copy.deepcopy(rest))
            statement.orelse = _without_returns(statement.orelse + rest)
            if sum(1 for _ in ast.walk(statement)) > _MOST_NODES:
                raise RecursionError
            return list(block[: place + 1])
    return [*block, _result(None)]


def _result(value: ast.expr | None) -> ast.stmt:
    return ast.Assign([ast.Name(_RESULT, ast.Store())], value or ast.Constant(None))


def _within(nodes: Sequence[ast.AST], skip: tuple[type, ...] = ()) -> Iterator[ast.AST]:
    """The nodes and all that is in them, but for other scopes and the insides of `skip`."""
    for node in nodes:
        yield node
        if not isinstance(node, (*_SCOPES, *_COMPREHENSIONS, *skip)):
            yield from _within(list(ast.iter_child_nodes(node)), skip)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, global_names: set[str]) -> None:
        self._global_names = global_names
        self._count = 0

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, _SCOPES) else super().visit(node)

    def visit_If(self, node: ast.If) -> Any:
        branches = [*node.body, *node.orelse]
        stored = (n for n in _within(branches) if isinstance(n, ast.Name))
        names = {n.id for n in stored if isinstance(n.ctx, ast.Store)}
        names |= {n.name for n in _within(branches) if isinstance(n, ast.FunctionDef)}
        targets = (n.target for n in _within(branches) if isinstance(n, ast.AugAssign))
        grown = [target.id for target in targets if isinstance(target, ast.Name)]
        obstacle = self._obstacle(branches, names)
        self.generic_visit(node)
        self._count += 1
        own = sorted(names - self._global_names)
        text = _IF.format(
            it=f"_if{self._count}_",
            names=own,
            grown=grown,
            obstacle=obstacle,
            targets=",".join(own),
        )
        made: Any = _parsed(text, node).body
        made[0].value.args[0], made[1].body = node.test, node.body
        made[3].body = node.orelse or [ast.copy_location(ast.Pass(), node)]
        return made

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self._lazily(node, "choose", lambda: (node.test, node.body, node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if len(node.values) > 2:
            rest = ast.copy_location(ast.BoolOp(node.op, node.values[1:]), node)
            node.values[1:] = [rest]
        helper = "both" if isinstance(node.op, ast.And) else "either"
        return self._lazily(node, helper, lambda: node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return self._lazily(node, "negate", lambda: [node.operand])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        wrapped: Any = _parsed("_converted_(F)", node).body[0]
        wrapped.value.args[0], node.func = node.func, wrapped.value
        return node

    def _lazily(
        self, node: ast.expr, helper: str, parts: Callable[[], Sequence[ast.expr]]
    ) -> ast.AST:
        """A call of `helper` with the first of the node's parts, and a function for each other."""
        moves_badly = any(  # into a function of its own
            isinstance(n, ast.NamedExpr) or getattr(n, "id", "") == "super" for n in ast.walk(node)
        )
        self.generic_visit(node)
        if moves_badly:
            return node
        first, *others = parts()
        made: Any = _parsed(f"_branching_.{helper}(F{', lambda: F' * len(others)})", node).body[0]
        made.value.args[0] = first
        for function, other in zip(made.value.args[1:], others, strict=True):
            function.body = other
        call: ast.AST = made.value
        return call

    def _obstacle(self, branches: Sequence[ast.stmt], names: set[str]) -> str:
        """What the branches do that cannot be undone between them, if anything."""
        for node in _within(branches, skip=(ast.For, ast.While)):
            if isinstance(node, ast.Break | ast.Continue):
                return "break or continue a loop"
        for node in _within(branches):
            if isinstance(node, ast.Return):
                return "return from inside a loop, a `with` or a `try`"
            changed = None
            if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
                changed = node.value
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                method = node.value.func
                if isinstance(method, ast.Attribute) and method.attr in _CHANGING:
                    changed = method.value
            if changed and getattr(changed, "id", "") not in names:
                return f"change `{ast.unparse(changed)}`"
        return next((f"assign to the global `{name}`" for name in names & self._global_names), "")


def _parsed(text: str, original: ast.stmt | ast.expr) -> ast.Module:
    """New code, which errors place at the start of the `original`."""
    module = ast.parse(text)
    for node in ast.walk(module):
        place = {"lineno": original.lineno, "col_offset": original.col_offset}
        vars(node).update(place, **{f"end_{name}": value for name, value in place.items()})
    return module
