"""Rewrites a @triton.jit function so that Python gives it the meaning that Triton would.

Every operator, call and condition goes through the `Language` that the name below is bound to.
Nothing in `triton.language` is patched, so the compiler stays usable. Line numbers are kept.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from types import CodeType
from typing import Any

LANGUAGE = "_ropespec_language"

# fmt: off
_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.MatMult: "matmul",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not",
}
# fmt: on


@cache
def rewritten(function: Callable[..., Any]) -> CodeType:
    """The body's code, for `types.FunctionType`. Free variables become globals."""
    lines, first = inspect.getsourcelines(function)
    module = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    definition = module.body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list = []
    definition.body = [_Rewriter().visit(statement) for statement in definition.body]
    code = compile(ast.fix_missing_locations(module), function.__code__.co_filename, "exec")
    codes = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return next(code for code in codes if code.co_name == definition.name)


def _through(method: str, at: ast.AST, *arguments: ast.expr | str) -> ast.Call:
    function = ast.Attribute(ast.Name(LANGUAGE, ast.Load()), method, ast.Load())
    values = [ast.Constant(a) if isinstance(a, str) else a for a in arguments]
    return ast.copy_location(ast.Call(function, values, []), at)


def _lazily(expression: ast.expr) -> ast.expr:
    no_arguments = ast.arguments([], [], None, [], [], None, [])
    return ast.Lambda(no_arguments, expression)


class _Rewriter(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        """Children first."""
        self.generic_visit(node)
        rule = getattr(self, f"rewrite_{type(node).__name__}", None)
        return rule(node) if rule else node

    def rewrite_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _through("binary", node, _OPERATORS[type(node.op)], node.left, node.right)

    def rewrite_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return _through("unary", node, _OPERATORS[type(node.op)], node.operand)

    def rewrite_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        kind = "and" if isinstance(node.op, ast.And) else "or"
        return _through("logical", node, kind, *map(_lazily, node.values))

    def rewrite_Compare(self, node: ast.Compare) -> ast.expr:
        if any(type(op) not in _OPERATORS for op in node.ops):  # `is` and `in`, on constants
            return node
        sides = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        links = [_through("binary", node, _OPERATORS[type(op)], a, b) for a, op, b in sides]
        return _through("logical", node, "and", *map(_lazily, links)) if links[1:] else links[0]

    def rewrite_Call(self, node: ast.Call) -> ast.expr:
        call = _through("call", node, node.func, *node.args)
        call.keywords = node.keywords
        return call

    def rewrite_Attribute(self, node: ast.Attribute) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return node
        return _through("attribute", node, node.value, node.attr)

    def rewrite_Subscript(self, node: ast.Subscript) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return node
        return _through("index", node, node.value, node.slice)

    def rewrite_If(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        node.test = _through("truth", node.test, node.test)
        return node

    rewrite_IfExp = rewrite_While = rewrite_If

    def rewrite_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _through("variable", node, node.value)
        return node

    def rewrite_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value and "constexpr" not in ast.unparse(node.annotation):
            node.value = _through("variable", node, node.value)
        return node

    def rewrite_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        old = self.visit(ast.parse(ast.unparse(node.target), mode="eval").body)
        for part in ast.walk(old):
            ast.copy_location(part, node)
        new = _through("binary", node, _OPERATORS[type(node.op)], old, node.value)
        return self.rewrite_Assign(ast.copy_location(ast.Assign([node.target], new), node))
