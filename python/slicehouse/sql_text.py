"""Just enough lexing to edit and compose SQL without mistaking a literal or a comment for code."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slicehouse.errors import ProgrammingError

_TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\n]*)
      | (?P<comment>/\*)
      | (?P<string>'(?:[^'\\]++|\\.|'')*+'?|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z))
      | (?P<quoted>"(?:[^"]++|"")*+"?)
      | (?P<placeholder>%\([^\W\d]\w*\)s|%[sS](?![\w$])|\?)
      | (?P<word>[\w#][\w$]*)
      | (?P<symbol>%%|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_PART = r'(?:(?:[^\W\d]|#)[\w$]*|"(?:[^"]|"")+")'
_TABLE_NAME = re.compile(rf"{_PART}(?:\.{_PART}){{0,2}}")

_QUERY_STARTS = {"select", "with", "values", "("}
_NEVER_WRITE = {"explain", "show", "set", "reset"}
_TRANSACTION_CONTROL = {"begin", "start", "commit", "end", "rollback", "abort"}


class Token(NamedTuple):
    kind: str
    """One of string, quoted, placeholder, word and symbol."""
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def folded(self) -> str:
        return self.text.lower()


def tokens(sql: str) -> Iterator[Token]:
    """Yield all but blanks and comments. Malformed text is left for the core to report."""
    position = 0
    while match := _TOKEN.match(sql, position):
        position = match.end()
        if match.lastgroup == "comment":
            position = _end_of_comment(sql, position)
        elif match.lastgroup != "blank":
            yield Token(str(match.lastgroup), match[0], match.start())


def _end_of_comment(sql: str, position: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(sql)


def statements(sql: str) -> list[list[Token]]:
    """Return the tokens of each statement that has any."""
    split: list[list[Token]] = [[]]
    for token in tokens(sql):
        if token.text == ";":
            split.append([])
        else:
            split[-1].append(token)
    return [statement for statement in split if statement]


def is_query(statement: list[Token]) -> bool:
    """Say whether a statement only returns rows. SELECT INTO and WITH ... DELETE do more."""
    words = (token.folded for token in statement)
    return statement[0].folded in _QUERY_STARTS and {"into", "update", "delete"}.isdisjoint(words)


def needs_transaction(sql: str) -> bool:
    """Say whether a script may change something, and leaves BEGIN and COMMIT to its caller."""
    script = statements(sql)
    if any(statement[0].folded in _TRANSACTION_CONTROL for statement in script):
        return False
    return not all(is_query(statement) or statement[0].folded in _NEVER_WRITE for statement in script)


def fragment(name: str, sql: str) -> str:
    """Return one statement or expression, trimmed so that it cannot end the SQL that it is put into."""
    script = statements(sql)
    if len(script) != 1:
        raise ProgrammingError(f"{name} must be one piece of SQL, but holds {len(script)}")
    depth = 0
    for token in script[0]:
        depth += (token.text == "(") - (token.text == ")")
        if depth < 0:
            break
    if depth:
        raise ProgrammingError(f"{name} has unbalanced parentheses or quotes")
    return sql[script[0][0].start : script[0][-1].end]


def is_table_name(text: str) -> bool:
    return _TABLE_NAME.fullmatch(text) is not None


def table_name(text: str) -> str:
    """Keep a name that is written as in SQL, such as `sales.calls`, and quote any other."""
    return text if is_table_name(text) else identifier(text)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
