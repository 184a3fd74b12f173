"""Finds the calls whose results a script goes on to await.

`tool()` must give a value in `rows = tool()`, but a coroutine in `jobs = [tool() for …]` if `gather(*jobs)`
follows. So this traces each awaited expression back through names and containers to the calls that made it.
A call that it misses only runs early, outside a batch. So in doubt it finds nothing.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

Path = tuple[int | None, ...]
"""The way from a container down to the awaited thing: a position in a tuple, or `ANY` item."""
ANY = None

_TAKE_ONE = {"create_task", "ensure_future", "wait_for", "shield", "run_until_complete"}
_TAKE_SEVERAL = {"as_completed", "wait"}
_KEEP_ITEMS = {"list", "tuple", "iter", "reversed", "islice"}
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class _Source:
    """One place where a name gets its value, or an item is added to that value."""

    position: tuple[int, int]
    value: ast.expr | None
    inside: Path = ()
    """Where the name's value lies in `value`."""
    adds: int | None = None
    """If it only adds to the name's value: how many levels down."""


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def awaited_calls(tree: ast.Module) -> set[ast.Call]:
    return _Trace(tree).calls


class _Trace:
    def __init__(self, tree: ast.Module) -> None:
        self.calls: set[ast.Call] = set()
        self._seen: set[tuple[ast.expr, Path]] = set()
        self._scopes: dict[ast.AST, tuple[ast.AST, ...]] = {tree: (tree,)}
        self._sources: dict[tuple[ast.AST, str], list[_Source]] = defaultdict(list)
        self._calls_of: dict[str, list[ast.Call]] = defaultdict(list)
        self._definitions: dict[str, ast.AST] = {}
        self._returns: dict[ast.AST, list[ast.expr | None]] = defaultdict(list)
        self._forks: list[ast.If] = []
        nodes = list(ast.walk(tree))
        for node in nodes:
            opens = (node,) if isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.Lambda)) else ()
            self._scopes.update(dict.fromkeys(ast.iter_child_nodes(node), opens + self._scopes[node]))
            if isinstance(node, ast.Call):
                self._calls_of[called_name(node)].append(node)
        for node in nodes:
            self._note_sources(node)
        for node in nodes:
            for value, path in _awaited_in(node):
                self._follow(value, path)

    def _note_sources(self, node: ast.AST) -> None:
        end = (getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0))
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._bind(target, end, value)
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value):
                self._bind(target, end, value)
            case ast.For(target, items):
                self._bind(target, (items.end_lineno or 0, items.end_col_offset or 0), items, (ANY,))
            case ast.comprehension(target, items):
                self._bind(target, (0, 0), items, (ANY,))
            case ast.AugAssign(ast.Name() as name, _, value):
                self._add(name, _Source(end, value, adds=0))
            case ast.Call(ast.Attribute(ast.Name() as name, "append" | "add" | "extend" as method), [value]):
                self._add(name, _Source(end, value, adds=int(method != "extend")))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._definitions[node.name] = node
                self._note_parameters(node)
            case ast.Return(value):
                self._returns[self._scopes[node][0]].append(value)
            case ast.If(orelse=[_, *_]):
                self._forks.append(node)

    def _note_parameters(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        named, rest = [each.arg for each in function.args.args], function.args.vararg
        given: list[tuple[str, ast.expr | None]] = [(name, None) for name in named]
        for call in self._calls_of[function.name]:
            if isinstance(call.func, ast.Name):
                plain = [*takewhile(lambda each: not isinstance(each, ast.Starred), call.args)]
                given += zip(named, plain, strict=False)
                given += [(each.arg, each.value) for each in call.keywords if each.arg and each.arg in named]
                if rest and len(plain) >= len(named):
                    given.append((rest.arg, ast.Tuple(call.args[len(named) :])))
        for name, value in given:
            self._sources[function, name].append(_Source((0, 0), value))

    def _bind(
        self, target: ast.expr, end: tuple[int, int], value: ast.expr | None, inside: Path = ()
    ) -> None:
        match target:
            case ast.Name():
                self._add(target, _Source(end, value, inside))
            case ast.Tuple(parts) | ast.List(parts):
                for index, part in enumerate(parts):
                    self._bind(part, end, value, (*inside, index))
            case ast.Subscript(ast.Name() as name):
                self._add(name, _Source(end, value, inside, adds=1))

    def _add(self, name: ast.Name, source: _Source) -> None:
        self._sources[self._scopes[name][0], name.id].append(source)

    def _sources_of(self, name: ast.Name) -> list[_Source]:
        """The last assignment before this use of the name, and what was added since."""
        for scope in self._scopes[name]:
            known = self._sources.get((scope, name.id), [])
            earlier = [each for each in known if each.position <= (name.lineno, name.col_offset)]
            if assigned := [each.position for each in earlier if each.adds is None]:
                since = self._start_of_fork(max(assigned), name)
                return [each for each in earlier if each.position >= since]
        return []

    def _start_of_fork(self, assigned: tuple[int, int], use: ast.Name) -> tuple[int, int]:
        """An assignment under `else` does not replace those of the other branches, once the `if` is over."""
        starts = (
            (fork.lineno, fork.col_offset)
            for fork in self._forks
            if fork.orelse[0].lineno <= assigned[0] <= (fork.end_lineno or 0) < use.lineno
        )
        return min(starts, default=assigned)

    def _returned_by(self, value: ast.expr) -> list[ast.expr | None]:
        """What a function of the script returns, if `value` is its only call. Another may want values."""
        match value:
            case ast.Call(ast.Name(name)) if len(self._calls_of[name]) == 1 and name in self._definitions:
                return self._returns[self._definitions[name]]
        return []

    def _follow(self, value: ast.expr | None, path: Path) -> None:
        if value is None or (value, path) in self._seen or len(path) > 4:
            return
        self._seen.add((value, path))
        if isinstance(value, ast.Call) and not path:
            self.calls.add(value)
        elif isinstance(value, ast.Name):
            for source in self._sources_of(value):
                if len(path) >= (depth := source.adds or 0):
                    self._follow(source.value, source.inside + path[depth:])
        else:
            for part, rest in _parts(value, path):
                self._follow(part, rest)
            for returned in self._returned_by(value):
                self._follow(returned, path)


def _awaited_in(node: ast.AST) -> Iterator[tuple[ast.expr, Path]]:
    if isinstance(node, ast.Await):
        yield node.value, ()
    elif isinstance(node, ast.Call) and node.args:
        name = called_name(node)
        if name == "gather":
            yield ast.List(node.args), (ANY,)
        elif name in _TAKE_SEVERAL:
            yield node.args[0], (ANY,)
        elif name in _TAKE_ONE or (name == "run" and ast.unparse(node.func) == "asyncio.run"):
            yield node.args[0], ()


def _parts(value: ast.expr, path: Path) -> Iterator[tuple[ast.expr, Path]]:
    """The expressions that supply what lies at `path` in `value`, each with the path into it."""
    match value, path:
        case ast.IfExp(_, first, second), _:
            yield from ((first, path), (second, path))
        case ast.Subscript(ast.Name() as whole, index), _:
            yield whole, path if isinstance(index, ast.Slice) else (ANY, *path)
        case ast.BinOp(first, ast.Add(), second), (_, *_):
            yield from ((first, path), (second, path))
        case ast.List(items) | ast.Tuple(items) | ast.Set(items), (step, *rest):
            for item in items if step is ANY else items[step : step + 1]:
                yield (item.value, (ANY, *rest)) if isinstance(item, ast.Starred) else (item, tuple(rest))
        case ast.ListComp(item) | ast.SetComp(item) | ast.GeneratorExp(item) | ast.DictComp(_, item), (
            _,
            *rest,
        ):
            yield item, tuple(rest)
        case ast.Dict(_, items), (_, *rest):
            yield from ((item, tuple(rest)) for item in items)
        case ast.Call(ast.Attribute(whole, "values")), _:
            yield whole, path
        case ast.Call(_, [whole, *_]) as call, _ if called_name(call) in _KEEP_ITEMS:
            yield whole, path
        case ast.Call(_, [whole, *_]) as call, (_, _, *rest) if called_name(call) == "batched":
            yield whole, (ANY, *rest)
        case ast.Call(_, wholes) as call, _ if called_name(call) == "chain":
            yield ast.List(wholes), (ANY, *path)
        case ast.Call(ast.Name("zip"), [ast.Starred(rows)]), (int(column), _, *rest):
            yield rows, (ANY, column, *rest)
        case ast.Call(ast.Name("enumerate"), [whole, *_]) | ast.Call(ast.Attribute(whole, "items")), (
            _,
            1,
            *rest,
        ):
            yield whole, (ANY, *rest)
        case ast.Call(ast.Name("zip"), wholes), (_, int(index), *rest):
            yield from ((whole, (ANY, *rest)) for whole in wholes[index : index + 1])
