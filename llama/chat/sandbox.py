"""The Jinja dialect of chat templates. A template comes with a downloaded file, so it runs confined and metered."""

import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.compiler import CodeGenerator
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.lexer import Token, TokenStream
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from llama.chat import costs
from llama.chat.meter import ITEM_SIZE, Paced, StoppedError, allow, current_meter, metering, stop
from llama.errors import ModelFormatError

MAX_SOURCE = 1 << 20  # Characters in a template.
MAX_TOKENS = 1 << 15  # Its names, literals and signs. Compiling takes time and memory for each.
MAX_LAYOUT = 1 << 8  # Characters in JSON's indent and separators.

_DICT_ATTRIBUTES = frozenset(dir(dict))
_COMMON_ATTRIBUTES = {(dict, "get"), (dict, "items"), *((LoopContext, name) for name in ("first", "last", "index0"))}
_JINJAS_KEYWORDS = {"_block_vars", "_loop_vars"}
_INSTANT_TESTS = {"defined", "false", "iterable", "mapping", "none", "sequence", "string", "true", "undefined"}
_REMAINDER_TESTS = {"divisibleby", "even", "odd"}  # They apply % to whatever they are given.


def _metered_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    at = 1 if hasattr(function, "jinja_pass_arg") else 0  # Jinja passes some filters its own state first.

    @functools.wraps(function)
    def metered(*args: Any, **kwargs: Any) -> Any:
        rest = args[at + 1 :]
        subject = costs.filter_subject(name, args[at], rest, kwargs)
        return current_meter().made(function(*args[:at], subject, *rest, **kwargs))

    return metered


def _metered_test(name: str, function: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def metered(*args: Any, **kwargs: Any) -> Any:
        if name in _REMAINDER_TESTS:
            costs.allow_percent(args[0], next(iter([*args[1:], *kwargs.values()]), 2))
        current_meter().check_time()
        return function(*args, **kwargs)

    return metered


# These take the context only so that Jinja does not try them while it compiles.
@jinja2.pass_context
def _timed(_: Context, value: object) -> object:
    current_meter().check_time()
    return value


@jinja2.pass_context
def _made(_: Context, value: object) -> object:
    return current_meter().made(value)


@jinja2.pass_context
def _paced(_: Context, items: Iterable[object]) -> Paced:
    return Paced(items)


@jinja2.pass_context
def _joined(_: Context, parts: tuple[object, ...]) -> str:
    meter = current_meter()
    allow(sum(map(meter.size_of, parts)))
    return meter.made("".join(map(str, parts)))


@jinja2.pass_context
def _written(_: Context, value: object) -> str:
    text = value if isinstance(value, str) else str(value)
    current_meter().count_written(len(text) + ITEM_SIZE)
    return text


class _Instrument(NodeTransformer):
    """Puts the meter into whatever syntax alone can do: loop, compare, build a value or write."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node := super().generic_visit(node, *args, **kwargs):
            case nodes.For():
                node.body.insert(0, nodes.ExprStmt(_through("_timed", nodes.Const(None))).set_lineno(node.lineno))
                node.iter = node.iter if node.test is None else _through("_paced", node.iter)
            case nodes.Operand() if not isinstance(node.expr, nodes.Const):
                node.expr = _through("_timed", node.expr)
            case nodes.Call() | nodes.Filter() | nodes.Test() if node.dyn_args:
                node.dyn_args = _through("_paced", node.dyn_args)
            case nodes.Output():
                node.nodes = [_through("_written", child) for child in node.nodes]
            case nodes.FilterBlock():
                node.filter = _through("_written", node.filter)
            case nodes.Concat():
                return _through("_joined", nodes.Tuple(node.nodes, "load", lineno=node.lineno))
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") | nodes.Getitem(arg=nodes.Slice()):
                return _through("_made", node)
            case nodes.ScopedEvalContextModifier() if node.options != [nodes.Keyword("autoescape", nodes.Const(False))]:
                raise jinja2.TemplateSyntaxError("a prompt is not escaped for HTML", node.lineno)
        return node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno or 1)


class _MeteredLexer(Extension):
    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for n_before, token in enumerate(stream):
            if n_before == MAX_TOKENS:
                raise ValueError(f"it has more than the limit of {MAX_TOKENS} names, literals and signs")
            current_meter().check_time()
            yield token


class _MeteredCompiler(CodeGenerator):
    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        current_meter().check_time()
        return super().visit(node, *args, **kwargs)

    def write(self, x: str) -> None:
        current_meter().count_written(ITEM_SIZE * len(x))  # Python's compiler takes far more for a character.
        super().write(x)


class _MeteredFormatter(SandboxedFormatter):
    """For a trial run of `str.format`, whose fields can reach anything and give each other their widths."""

    size = 0

    def format_field(self, value: Any, format_spec: str) -> str:
        costs.allow_widths(format_spec)
        text = current_meter().made(format(value, format_spec))
        self.size += ITEM_SIZE + len(text)
        allow(self.size)
        return text


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training. Here it only renders its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Namespace(Namespace):
    """A namespace without the underscored names by which Python and Jinja would call into it."""

    __getattribute__ = object.__getattribute__  # Jinja's own is written in Python, and loops lean on it.

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        for name, value in _make_dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot have the attribute {name!r}")
        vars(self)[name] = value

    def __repr__(self) -> str:
        return "<Namespace>"  # It changes, so its contents cannot be measured once and for all.

    def __sizeof__(self) -> int:
        return sys.getsizeof(vars(self))


def _tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own filter, this keeps the order of keys and does not escape for HTML."""
    encoder = json.JSONEncoder(ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
    width = indent if isinstance(indent, int) else len(indent or "")
    if max(width, len(encoder.item_separator), len(encoder.key_separator)) > MAX_LAYOUT:
        stop(f"it gives JSON an indent or a separator of more than {MAX_LAYOUT} characters")
    return "".join(Paced(encoder.iterencode(value))) if indent or separators else encoder.encode(value)


def _make_dict(pairs: Any = (), /, **kwargs: Any) -> dict[Any, Any]:
    """In place of the class itself, whose unbound methods would change any dictionary."""
    return dict(pairs if isinstance(pairs, Mapping) else Paced(map(_pair, pairs)), **kwargs)


def _pair(items: Any) -> tuple[Any, Any]:
    key, value = items
    return key, value


def _method_of_data(function: object) -> BuiltinMethodType | MethodType | None:
    """Jinja wraps `str.format`, and a string that is marked as safe has methods written in Python."""
    method = getattr(function, "__wrapped__", None) if isinstance(function, FunctionType) else function
    if isinstance(method, BuiltinMethodType) or (isinstance(method, MethodType) and isinstance(method.__self__, str)):
        return method
    return None


class _RefusalError(Exception):
    pass


def _raise_exception(message: object) -> NoReturn:
    raise _RefusalError(message)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "-", "*", "**", "%"})
    code_generator_class = _MeteredCompiler

    def __init__(self) -> None:
        extensions = [_GenerationTag, _MeteredLexer, loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=extensions)
        filters = self.filters | {"tojson": _tojson}
        self.filters = {name: _metered_filter(name, function) for name, function in filters.items()}
        self.filters |= {"_timed": _timed, "_made": _made, "_paced": _paced, "_joined": _joined, "_written": _written}
        self.tests |= {name: _metered_test(name, self.tests[name]) for name in self.tests.keys() - _INSTANT_TESTS}
        self.globals |= {"raise_exception": _raise_exception, "dict": _make_dict, "namespace": _Namespace}
        del self.globals["lipsum"]

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Nearly every attribute that a template reads is plain data, which needs none of the sandbox's slow checks."""
        if type(obj) is _Namespace and attribute in obj.__dict__:
            return obj.__dict__[attribute]
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        value, meter = super().getitem(obj, argument), current_meter()
        if isinstance(obj, (dict, list, tuple, str)):
            meter.check_time()
        else:  # Its own size does not include this, and a filter may gather it from each of many items.
            meter.count_written(meter.size_of(value))
        return value

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return (type(obj), attr) in _COMMON_ATTRIBUTES or super().is_safe_attribute(obj, attr, value)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        meter = current_meter()
        own = {name: value for name, value in kwargs.items() if name not in _JINJAS_KEYWORDS}
        if method := _method_of_data(function):
            args = self._method_arguments(method.__name__, method.__self__, args, own)
        elif isinstance(function, LoopContext):
            args = tuple(list(Paced(items)) for items in args)
        else:  # A macro or a cycler gets them as one more value.
            meter.made((*args, *own.values()))
        result = meter.made(super().call(context, function, *args, **kwargs))
        if "caller" in own:  # A call block writes it.
            meter.count_written(meter.size_of(result))
        return result

    def _method_arguments(
        self, name: str, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, ...]:
        """Allows a method's call, and returns the arguments to give it."""
        if isinstance(owner, str) and name == "join":
            return tuple(costs.joinable(items, owner) for items in args)
        if isinstance(owner, str) and name in {"format", "format_map"}:
            _MeteredFormatter(self).vformat(owner, args, args[0] if name == "format_map" else kwargs)
        else:
            costs.allow_method(name, owner, args, kwargs)
        return args

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "+":
            costs.allow_operator(operator, left, right)
        result, meter = self.binop_table[operator](left, right), current_meter()
        is_joined = operator == "+" and isinstance(result, (list, tuple))
        return meter.made_of(result, left, right) if is_joined else meter.made(result)


@functools.lru_cache(maxsize=32)  # It takes up to a fifth of a second, and each context would do it again.
def compile_template(source: str) -> tuple[jinja2.Template, frozenset[str]]:
    """The template, and the strings in its expressions."""
    if len(source) > MAX_SOURCE:
        raise ModelFormatError(f"the chat template has {len(source)} characters, and the limit is {MAX_SOURCE}")
    sandbox = _Sandbox()
    try:
        with metering():
            tree = sandbox.parse(source)
            literals = frozenset(node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str))
            return sandbox.from_string(_Instrument().visit(tree).set_environment(sandbox)), literals
    except jinja2.TemplateSyntaxError as error:
        raise ModelFormatError(f"the chat template is invalid at line {error.lineno}: {error.message}") from None
    except (MemoryError, RecursionError, SyntaxError, ValueError) as error:  # Our limits, and those of Python's parser.
        raise ModelFormatError(f"the chat template cannot be compiled: {error}") from None


def render_template(template: jinja2.Template, variables: Mapping[str, object]) -> str:
    """Render, with any failure as a ValueError: it is the template's answer to these messages."""
    try:
        with metering():
            return template.render(variables)
    except StoppedError:
        raise
    except _RefusalError as refusal:
        raise ValueError(str(refusal)) from None
    except SecurityError as error:  # Unlike a limit, it may lie in one branch, which a dialect can do without.
        raise ValueError(f"the chat template was stopped: {error}") from None
    except Exception as error:
        raise ValueError(f"the chat template cannot render these messages: {error!r}") from error
