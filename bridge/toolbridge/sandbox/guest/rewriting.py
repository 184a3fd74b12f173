"""Rewrites a script so that it runs in whichever style it was written. Line numbers are kept.

The new code uses helpers, which the runner supplies, by the names below.
"""

import ast
import builtins
from collections.abc import Collection, Container

from .awaited import awaited_calls, called_name

LATER, AWAITABLE, FINISHED, RESULT, RETURN, VALUE = (
    f"<{name}>" for name in ("later", "awaitable", "finished", "result", "return", "value")
)


def variable_of(function: str) -> str:
    """A tool that is named like one of Python's own functions, such as `list`, must not hide it."""
    return f"<tool {function}>" if function in vars(builtins) else function


def rewrite(tree: ast.Module, tools: Collection[str]) -> ast.Module:
    _rename_clashing_calls(tree, {each for each in tools if variable_of(each) != each})
    _Rewriter(tree, {*map(variable_of, tools)}).visit(tree)
    _keep_last_value(tree.body)
    return ast.fix_missing_locations(tree)


def _rename_clashing_calls(tree: ast.Module, clashing: set[str]) -> None:
    """A tool takes only keywords, so a call without other arguments means the tool."""
    nodes = list(ast.walk(tree)) if clashing else []
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name) as function, []) if name in clashing and name not in defined:
                function.id = variable_of(name)


def _helper(name: str, *arguments: ast.expr, at: ast.AST) -> ast.Call:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), at)


def _keep_last_value(body: list[ast.stmt]) -> None:
    match body[-1:]:
        case [ast.Expr(value) as last]:
            body[-1] = ast.copy_location(ast.Assign([ast.Name(VALUE, ast.Store())], value), last)
        case [ast.If(_, first, second)]:
            _keep_last_value(first)
            _keep_last_value(second)
        case [ast.Try(first, handlers, second)]:
            for branch in (second or first, *(handler.body for handler in handlers)):
                _keep_last_value(branch)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, tools: Container[str]) -> None:
        self._awaited = awaited_calls(tree)
        self._never_awaits = not any(isinstance(node, ast.Await) for node in ast.walk(tree))
        self._tools = tools
        self._scope: ast.AST = tree

    def _visit_scope(self, node: ast.AST) -> ast.AST:
        outer, self._scope = self._scope, node
        self.generic_visit(node)
        self._scope = outer
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _visit_scope

    def visit_Await(self, node: ast.Await) -> ast.AST:
        self.generic_visit(node)
        if isinstance(self._scope, ast.FunctionDef | ast.Lambda):
            return _helper(FINISHED, node.value, at=node)
        node.value = _helper(AWAITABLE, node.value, at=node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            # Scripts also like `result` as the name of a variable.
            case ast.Call(ast.Name("result") as name, [ast.Constant(str(text))]) if text.startswith("res_"):
                name.id = RESULT
        if node in self._awaited:
            node.func = _helper(LATER, node.func, at=node)
        elif called_name(node) == "gather" and self._never_awaits:
            return _helper(FINISHED, node, at=node)
        return node

    def _visit_statement(self, node: ast.Expr | ast.Assign | ast.Return) -> ast.AST:
        """In a coroutine, a call that is a whole statement is awaited, so that it can join a batch.

        One inside an expression is not: in `total += tool()` other tasks' additions would be lost.
        """
        match self._scope, node.value:
            case ast.AsyncFunctionDef(), ast.Call(ast.Name(name)) as call:
                if name in self._tools and call not in self._awaited:
                    self._awaited.add(call)
                    node.value = ast.copy_location(ast.Await(call), call)
        return self.generic_visit(node)

    visit_Expr = visit_Assign = _visit_statement

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self._visit_statement(node)
        if not isinstance(self._scope, ast.Module):
            return node
        return ast.copy_location(ast.Raise(_helper(RETURN, node.value or ast.Constant(None), at=node)), node)

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        if isinstance(self._scope, ast.Module) and node.handlers:
            # A bare `except:` must not catch a `return`.
            node.handlers.insert(0, ast.ExceptHandler(ast.Name(RETURN, ast.Load()), None, [ast.Raise()]))
        return node
