"""Text to YAML 1.2 events: ruamel's parser, with its gaps closed and its errors put in plain words."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import Event, ScalarEvent
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.tokens import ScalarToken

from workfile_celery.formats.diagnostics import SYNTAX, Abandoned, Reporter
from workfile_celery.formats.yaml_scanner import QuickScanner

CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
CURLY_HELP = "Replace the curly quotes with straight ones (\" or ')."

_DOLLAR = "`${{ }}` is the syntax of GitHub Actions, and unquoted it is not YAML here."
_DOLLAR_HELP = 'Write "{{ ... }}", in quotes and without the `$`.'
_FENCE = re.compile(r"^```", re.MULTILINE)
_SLASHES = re.compile(r"^[ \t]*(//)", re.MULTILINE)
_BLANKS = re.compile(r"[ \t]*")
_UNQUOTED_IN_BLOCK = re.compile(r"[^\n\0]*\}\}(?:(?! #)[^\n\0])*|[^\n\0]*")
_UNQUOTED_IN_FLOW = re.compile(r"(?:[^\n\0]*?\}\})?[^\n\0,\]}]*")
# ruamel breaks lines at these, as YAML 1.1 did. In 1.2 they are text.
_OLD_BREAKS = "\x85\u2028\u2029"


def too_deep(max_depth: int) -> str:
    return f"The document is nested more than {max_depth} levels deep (limits.definition_depth)."


class _Scanner(QuickScanner):
    def __init__(self, loader: YAML, reporter: Reporter, max_depth: int) -> None:
        super().__init__(loader)
        self.reporter = reporter
        self.max_depth = max_depth

    def fetch_more_tokens(self) -> None:
        try:
            super().fetch_more_tokens()
        except (ValueError, OverflowError):
            at = self.reader.index
            self.reporter.add_at(SYNTAX, at, at + 1, "This escape or number is out of range.")
            raise Abandoned from None

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        reader = self.reader
        # A tab may separate tokens or fill a blank line. It may not indent.
        while reader.peek() == "\t":
            start = reader.index
            end = _match_end(_BLANKS, reader.buffer, start)
            indents = _match_end(_BLANKS, reader.buffer, start - reader.column) == end
            if indents and reader.buffer[end] not in "#\n\0" and self.indent >= 0:
                message = "This line is indented with a tab, which YAML does not allow."
                self.reporter.add_at(SYNTAX, start, end, message, "Indent with spaces.")
                raise Abandoned
            reader.forward(end - start)
            super().scan_to_next_token()

    def scan_yaml_directive_value(self, start_mark: Any) -> Any:
        version = super().scan_yaml_directive_value(start_mark)
        if version != (1, 2):
            message = f"The document asks for YAML {version[0]}.{version[1]}, and only YAML 1.2 is read."
            self.reporter.add_at(
                SYNTAX, start_mark.index, self.reader.index, message, "Remove the directive."
            )
            raise Abandoned
        return version

    def fetch_flow_collection_start(self, TokenClass: Any, to_push: str) -> None:
        reader = self.reader
        if reader.prefix(2) == "{{":
            self._fetch_unquoted_expression()
        elif self.flow_level >= self.max_depth:
            # Refused here, because the scanner's look-ahead is quadratic in the depth.
            self.reporter.add_at(SYNTAX, reader.index, reader.index + 1, too_deep(self.max_depth))
            raise Abandoned
        else:
            super().fetch_flow_collection_start(TokenClass, to_push)

    def _fetch_unquoted_expression(self) -> None:
        """Report it, then read it as text so that the rest of the document is still checked."""
        reader = self.reader
        start = reader.get_mark()
        end = _match_end(
            _UNQUOTED_IN_FLOW if self.flow_level else _UNQUOTED_IN_BLOCK, reader.buffer, start.index
        )
        message = "An unquoted value that starts with `{{` is read by YAML as a map, not as an expression."
        if reader.buffer[start.index - 1] == "$":
            self.reporter.add_at(SYNTAX, start.index - 1, end, _DOLLAR, _DOLLAR_HELP)
            raise Abandoned
        self.reporter.add_at(SYNTAX, start.index, end, message, 'Put the whole value in quotes: "{{ ... }}".')
        self.save_possible_simple_key()
        self.allow_simple_key = False
        reader.forward(end - start.index)
        self.tokens.append(
            ScalarToken(reader.buffer[start.index : end], False, start, reader.get_mark(), '"')
        )


def _match_end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def events(reporter: Reporter, max_depth: int) -> Iterator[Event]:
    """The events of the reporter's source. Raises `Abandoned` at a fault that ends parsing."""
    source = reporter.source
    stand_ins = _stand_ins(source)
    originals = {stand_in: original for original, stand_in in stand_ins.items()}
    parser = YAML(typ="safe", pure=True)
    parser.Scanner = functools.partial(_Scanner, reporter=reporter, max_depth=max_depth)
    try:
        for event in parser.parse(source.translate(stand_ins) if stand_ins else source):
            if originals and isinstance(event, ScalarEvent):
                event.value = event.value.translate(originals)
            yield event
        return
    except ReaderError as error:
        message = f"The control character U+{error.character:04X} cannot appear in YAML."
        help = "Remove it, or write it as an escape inside double quotes."
        reporter.add_at(SYNTAX, error.position, error.position + 1, message, help)
    except MarkedYAMLError as error:
        _explain(error, reporter)
    raise Abandoned


def _stand_ins(source: str) -> dict[int, int]:
    present = [ord(character) for character in _OLD_BREAKS if character in source]
    if not present:
        return {}
    taken = set(map(ord, source)) | {int(code, 16) for code in re.findall(r"\\U([0-9a-fA-F]{8})", source)}
    unused = (code for code in range(0x10FFFD, 0xFFFF, -1) if code not in taken)
    return dict(zip(present, unused, strict=False))


def _explain(error: MarkedYAMLError, reporter: Reporter) -> None:
    source = reporter.source
    # One of ruamel's messages prints a token's name as a tuple.
    problem, context = re.sub(r"\(('<[\w ]+>'),\)", r"\1", error.problem or ""), error.context or ""
    unclosed = "end of stream" in problem or "stream end" in problem or "could not find expected" in problem
    mark = (
        (error.context_mark if unclosed else error.problem_mark) or error.problem_mark or error.context_mark
    )
    at = min(mark.index, len(source.rstrip("\n")))
    line = source[source.rfind("\n", 0, at) + 1 :].partition("\n")[0]
    help: str | None = None
    # Text that is no key is read on into the next line, so that is where the parser stops.
    start = source.rfind("\n", 0, at) + 1
    above = source.rfind("\n", 0, max(0, start - 1)) + 1
    if fence := _FENCE.search(source, 0, start + len(line)) if "`" in problem else None:
        at, message = fence.start(), "This line is a Markdown code fence."
        help = "Remove it, and the one at the end."
    elif "mapping values" in problem and (gap := source.find(":\xa0", above, start + len(line))) >= 0:
        at, message = gap + 1, "This line has a no-break space (U+00A0)."
        help = "Replace it with a plain space."
    elif comment := _SLASHES.match(source) or _SLASHES.search(source, above, start + len(line)):
        at, message = comment.start(1), "Neither YAML nor JSON has `//` comments."
        help = "Start a comment with `#`."
    elif any(quote in line for quote in CURLY_QUOTES):
        message, help = "This line has curly quotes, which YAML does not read as quotes.", CURLY_HELP
    elif "\t" in line.strip():
        message, help = "This line has a tab inside unquoted text.", "Use a space, or quote the text."
    elif "\xa0" in line:
        message, help = "This line has a no-break space (U+00A0).", "Replace it with a plain space."
    elif "{{" in line and ("flow" in context or "mapping values" in problem):
        message = "This line is not valid YAML: a value with `{{ }}` in it needs quotes here."
        help = "Put the whole value in quotes."
    elif "mapping values are not allowed" in problem:
        message = "YAML reads this `:` as the end of a key, and no key can be here."
        help = "Check the indentation, or quote the value if the colon is part of it."
    elif "tag" in context or "tag handle" in problem:
        message = "YAML reads a value that starts with `!` as a tag, and tags are not allowed."
        help = "Put the whole value in quotes."
    elif unclosed and "quoted scalar" in context:
        message = "This quote is never closed."
    else:
        message = f"This is not valid YAML: {', '.join(part for part in (context, problem) if part)}."
        if "block" in context:
            help = "Check the indentation, and that any quotes enclose the whole value."
    reporter.add_at(SYNTAX, at, at + 1, message, help)
