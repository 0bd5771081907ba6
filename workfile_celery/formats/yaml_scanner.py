"""ruamel's scanner, with short cuts for the commonest tokens."""

import re
from typing import Any

from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tokens import ScalarToken

# One word before a `:` or a flow sign. The stock scanner also takes the `:` of `{key:}` for text.
_WORD_IN_BLOCK = re.compile(r"[\w.$-]+(?=:[ \n])")
_WORD_IN_FLOW = re.compile(r"[\w.$-]+(?=[,\]}]|:[ \n,}])")
_QUOTED_AS_IT_STANDS = re.compile(r""""[^"\\\n\0\ufeff]*"|'[^'\n\0\ufeff]*'(?!')""")
_SPACES_AND_BREAKS = re.compile(r"[ \n]*")


class QuickScanner(Scanner):
    """For text that is held whole in the reader's buffer, and whose only line break is the line feed."""

    # The parser looks at each token several times. Only taking one can call for more.
    _next_is_settled = False

    @property
    def scanner_processing_version(self) -> tuple[int, int]:
        return (1, 2)

    def check_token(self, *choices: Any) -> bool:
        if not self._next_is_settled:
            self._next_is_settled = super().check_token()
        return self._next_is_settled and (not choices or isinstance(self.tokens[0], choices))

    def peek_token(self) -> Any:
        return self.tokens[0] if self.check_token() else None

    def get_token(self) -> Any:
        if not self.check_token():
            return None
        self._next_is_settled = False
        self.tokens_taken += 1
        return self.tokens.pop(0)

    def scan_to_next_token(self) -> None:
        reader = self.reader
        gap = _SPACES_AND_BREAKS.match(reader.buffer, reader.index)
        if gap and (text := gap[0]):
            reader.pointer = reader.index = gap.end()
            if breaks := text.count("\n"):
                reader.line += breaks
                reader.column = len(text) - text.rindex("\n") - 1
                self.allow_simple_key = self.allow_simple_key or not self.flow_context
            else:
                reader.column += len(text)
        if reader.buffer[reader.index] in "#\t":
            super().scan_to_next_token()

    def scan_plain(self) -> Any:
        pattern = _WORD_IN_FLOW if self.flow_context else _WORD_IN_BLOCK
        word = pattern.match(self.reader.buffer, self.reader.index)
        return self._take(word, word[0], None) if word else super().scan_plain()

    def scan_flow_scalar(self, style: Any) -> Any:
        quoted = _QUOTED_AS_IT_STANDS.match(self.reader.buffer, self.reader.index)
        return self._take(quoted, quoted[0][1:-1], style) if quoted else super().scan_flow_scalar(style)

    def _take(self, match: re.Match[str], text: str, style: str | None) -> ScalarToken:
        reader = self.reader
        start = reader.get_mark()
        reader.pointer = reader.index = match.end()
        reader.column += len(match[0])
        return ScalarToken(text, style is None, start, reader.get_mark(), style)
