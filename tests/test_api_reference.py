"""docs/api.md is made from the docstrings. To bring it up to date, run this file as a script."""

import ast
import functools
import inspect
import re
from pathlib import Path

import slicehouse

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
INTRODUCTION = """# API reference

Every public name of the `slicehouse` package. [Python interface](python.md) shows them in use.
This page is made from the docstrings by `python tests/test_api_reference.py`.

`Parameters` is a sequence or a mapping of [values](python.md#parameters), and `Row` is a tuple."""
SECTIONS = {
    "Functions": ["connection:connect", "default", "s3_select", "server:serve"],
    "Classes": [
        "connection:Connection",
        "cursor",
        "result:Result",
        "stats",
        "plan:Plan",
        "plan:Step",
        "offload",
        "server:Server",
    ],
    "Plots": ["plot"],
    "PEP 249": ["dbapi"],
    "Exceptions": ["errors"],
}
LINE = 110


@functools.cache
def module_body(name):
    return ast.parse(Path(slicehouse.__file__).with_name(f"{name}.py").read_text(encoding="utf-8")).body


def members(body):
    """Yield the name, the definition and the docstring of each public member."""
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node, following:
            case ((ast.FunctionDef(name=name) | ast.ClassDef(name=name)), _):
                docstring = ast.get_docstring(node)
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstring = inspect.cleandoc(text)
            case ast.AnnAssign(target=ast.Name(id=name)), _:
                docstring = None
            case _:
                continue
        if not name.startswith("_") and f"{name}.setter" not in decorators(node):
            assert docstring, f"{name} has no docstring"
            yield name, node, docstring


def decorators(node):
    return [ast.unparse(decorator) for decorator in getattr(node, "decorator_list", [])]


def exported(source):
    module, _, only = source.partition(":")
    names = [only] if only else slicehouse.plot.__all__ if module == "plot" else slicehouse.__all__
    body = [node for node in module_body(module) if getattr(node, "name", names[0]) in names]
    return [member for member in members(body) if member[0] in names]


def signature(name, node):
    arguments = node.args
    padding = [None] * (len(arguments.args) - len(arguments.defaults))

    def spell(argument, default=None):
        assert argument.annotation, f"{name} has no type for {argument.arg}"
        return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    parts = [
        spell(argument, default)
        for argument, default in zip(arguments.args, padding + arguments.defaults, strict=True)
        if argument.arg != "self"
    ]
    if arguments.vararg or arguments.kwonlyargs:
        parts.append("*" + (spell(arguments.vararg) if arguments.vararg else ""))
    parts += map(spell, arguments.kwonlyargs, arguments.kw_defaults)
    parts += [f"**{spell(arguments.kwarg)}"] if arguments.kwarg else []
    returns = ast.unparse(node.returns)
    line = f"{name}({', '.join(parts)}) -> {returns}"
    return (
        line
        if len(line) <= LINE
        else "\n    ".join([f"{name}(", *(f"{part}," for part in parts)]) + f"\n) -> {returns}"
    )


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in line) + " |" for line in lines
    )


def function(name, node, docstring):
    text, _, arguments = docstring.partition("\n\nArgs:\n")
    described = re.findall(r"^    (\w+): (.+(?:\n        .+)*)", arguments, re.MULTILINE)
    yield from [f"```py\n{signature(name, node)}\n```", text]
    if described:
        yield table(["Argument", "Meaning"], [[f"`{argument}`", meaning] for argument, meaning in described])


def is_attribute(node):
    return isinstance(node, ast.AnnAssign) or "property" in decorators(node)


def class_(name, node, docstring):
    yield docstring
    own = list(members(node.body))
    attributes = [
        [f"`{member}`", f"`{ast.unparse(getattr(child, 'annotation', None) or child.returns)}`", text]
        for member, child, text in own
        if is_attribute(child)
    ]
    if attributes:
        yield table(["Attribute", "Type", "Meaning"], attributes)
    for member, child, text in own:
        if not is_attribute(child):
            yield f"#### `{name}.{member}`"
            yield from function(member, child, text)


def section(title, sources):
    yield f"## {title}"
    entries = [entry for source in sources for entry in exported(source)]
    if title == "Exceptions":
        rows = [[f"`{name}`", f"`{ast.unparse(node.bases[0])}`", text] for name, node, text in entries]
        yield table(["Class", "Base", "Meaning"], rows)
        return
    if constants := [[f"`{name}`", text] for name, node, text in entries if is_attribute(node)]:
        yield table(["Name", "Meaning"], constants)
    for name, node, text in entries:
        if not is_attribute(node):
            yield f"### `{'plot.' * (title == 'Plots')}{name}`"
            yield from (class_ if isinstance(node, ast.ClassDef) else function)(name, node, text)


def reference():
    parts = [part for title, sources in SECTIONS.items() for part in section(title, sources)]
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"


def test_the_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run: python tests/test_api_reference.py"


def test_the_page_has_every_public_name():
    names = {name for sources in SECTIONS.values() for source in sources for name, *_ in exported(source)}
    assert names == {*slicehouse.__all__, *slicehouse.plot.__all__} - {"__version__", "plot"}


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
