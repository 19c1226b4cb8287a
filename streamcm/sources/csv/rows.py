"""Where the rows of a CSV file start and end.

pyarrow parses the values, but it lets a stray quote swallow the rows after it. So a quoted field
may span lines only if a separator or a line's end follows its closing quote, within LONGEST_QUOTE
bytes, and only if those lines are not rows themselves. Each row is judged by its own bytes, which
also lets a file be cut without reading it from its start.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from streamcm.sources.lines import count, line_start
from streamcm.sources.locations import File

LONGEST_QUOTE = 4 << 20
_SAMPLE_ROWS = 30

_END = rb"(?:\r?\r?\n|\r)"
_INSIDE_QUOTES = rb'[^"]*+(?:""[^"]*+)*+'
_INSIDE_ESCAPED = rb'[^"\\]*+(?:\\(?s:.)[^"\\]*+)*+'  # as Spark and R write a quote: \"
_TO_LONE_QUOTE = re.compile(_INSIDE_QUOTES + b'".', re.DOTALL)
_LINE = re.compile(rb"([^\r\n]*+)" + _END)
_EXTRA_SPACES = re.compile(rb'("[^"\r\n]*")|(?<![^\r\n]) +| +(?=[ \r\n])')
_PROOFS_OF_QUOTING = 5
_MOST_ROWS_BY_CHANCE = 10
_ONE_LINE_EACH = "if each line is a row, give multiline=False (--no-multiline)"


@dataclass(frozen=True)
class Layout:
    """What holds for every row of a file."""

    separator: bytes
    multiline: bool | None = None  # whether quotes join lines, if the user has said
    width: int = 1
    ends_empty: bool = False  # a separator ends each row
    is_spaced: bool = False  # a space follows each separator
    repeated_header: bytes = b""  # which is no row
    has_blank_events: bool = False  # so a row of separators is one


class Run(NamedTuple):
    start: int
    text: bytes  # whole rows, as pyarrow reads them


@dataclass
class Sorting:
    """A block's rows, as offsets into it."""

    good: list[Run] = field(default_factory=list)
    malformed: list[tuple[int, str]] = field(default_factory=list)
    unclear: tuple[int, str] | None = None  # a row that cannot be read or skipped without a setting
    has_bare_quotes: bool = False
    end: int = 0  # where a row starts that goes on in the next block


class _Grammar:
    """Rows of any width, under one way to write a quote inside quotes."""

    def __init__(self, separator: bytes, may_span: bool, inside: bytes, escape: bytes) -> None:
        sep, pad = re.escape(separator), _padding(separator)
        plain, on_one_line = rb"[^%b\r\n]*+" % sep, inside.replace(b'[^"', rb'[^\r\n"')
        spanning = rb'"%b"(?=[%b\r\n])|' % (inside, sep) if may_span else b""
        rest = plain if inside == _INSIDE_QUOTES else b""
        value = rb'(?>(?!%b")%b|%b(?:%b"%b"%b))' % (pad, plain, pad, spanning, on_one_line, rest)
        self.row = re.compile(rb"%b(?:%b%b)*+%b" % (value, sep, value, _END))
        self.unfinished = re.compile(rb'(?:%b%b)*+%b"%b\Z' % (value, sep, pad, inside))
        self._value = re.compile(rb"(%b)(?:%b|%b)" % (value, sep, _END))
        self._quoted, self._escape = re.compile(rb'%b"(%b)"' % (pad, inside)), re.compile(escape)

    def values(self, row: bytes) -> list[bytes]:
        values: list[bytes] = self._value.findall(row)
        return list(map(self._unquoted, values)) if b'"' in row else values

    def _unquoted(self, value: bytes) -> bytes:
        if not (quoted := self._quoted.match(value)):
            return value
        inside = self._escape.sub(rb"\1", quoted[1]) if b'"' in quoted[1] else quoted[1]
        return inside + value[quoted.end() :]


_grammar = cache(_Grammar)


class Rows:
    def __init__(self, layout: Layout, first_rows: Callable[[], bytes] = bytes) -> None:
        """The file's `first_rows` are asked for only to settle a doubt."""
        self._first_rows = first_rows
        self.layout, self._sep = layout, re.escape(layout.separator)
        self._may_span = layout.multiline is not False
        self._doubled = _grammar(layout.separator, self._may_span, _INSIDE_QUOTES, b'"(")')

    def row_at(self, data: bytes, offset: int) -> tuple[list[bytes], int] | None:
        """The values of the row that starts here, and its end, unless a quote stays open."""
        return next(iter(self._readings(data, offset)), None)

    def leading(self, data: bytes) -> Iterator[tuple[list[bytes], int]]:
        """The values and the end of each row that is not blank, whatever its width."""
        at = 0
        while line := _LINE.match(data, at):
            if b'"' in line[1]:
                values, at = self.row_at(data, at) or ([], line.end())
            else:
                values, at = line[1].split(self.layout.separator), line.end()
            if b"".join(values).strip():
                yield values, at

    @cached_property
    def first_rows(self) -> bytes:
        return self.squeezed(self._first_rows())

    def sample(self) -> list[list[bytes]]:
        """The trimmed values of a few first rows, whatever their width."""
        rows = islice(self.leading(self.first_rows), _SAMPLE_ROWS)
        return [list(map(bytes.strip, values)) for values, _ in rows]

    def squeezed(self, data: bytes) -> bytes:
        """Where spaces separate, a run of them is one separator."""
        if self.layout.separator != b" ":
            return data
        is_aligned = data[:1] == b" " or any(gap in data for gap in (b"  ", b"\n ", b" \n", b" \r"))
        return _EXTRA_SPACES.sub(rb"\1", data) if is_aligned else data

    def misleads_pyarrow(self, data: bytes) -> bool:
        """Whether a backslash may escape a quote, or spaces come before an opening one."""
        return (b"\\" in data and b'\\"' in data) or self._may_be_padded(data)

    def joined(self, runs: list[Run]) -> bytes:
        data = b"".join(run.text for run in runs)
        if not self._may_be_padded(data):
            return data
        return re.sub(rb'(?<![^%b\r\n]) *+("%b")' % (self._sep, _INSIDE_QUOTES), rb"\1", data)

    def starts(self, runs: list[Run]) -> Iterator[int]:
        for start, text in runs:
            rows = self._doubled.row.finditer(text)
            yield from (start + row.start() for row in rows if row[0].strip(b"\r\n"))

    def sort(self, data: bytes, *, is_last: bool) -> Sorting:
        sorting = Sorting()
        at = 0
        while at < len(data) and not sorting.unclear:
            if run := self._usual_rows.match(data, at):
                sorting.good.append(Run(at, run[0]))
                at = run.end()
            elif ignored := self._ignored.match(data, at):
                at = ignored.end()
            elif not is_last and self._is_unfinished(data, at):
                break
            else:
                at = self._sort_unusual(data, at, sorting)
        sorting.end = at
        return sorting

    def _sort_unusual(self, data: bytes, at: int, sorting: Sorting) -> int:
        """Sort the row that starts here, and return its end."""
        line = _LINE.match(data, at)
        assert line is not None
        bare, readings = line[1].split(self.layout.separator), self._readings(data, at)
        values, end = max(readings, key=lambda each: self._fits(each[0]), default=([], at))
        if end > line.end() and self._swallows_rows(values, data[at:end]):
            last = data[at:end].splitlines()[-1].split(self.layout.separator)
            are_tokens = b'"' in bare and b'"' in last and sum(map(bool, bare)) > 1
            if self._fits(values) and not are_tokens:
                sorting.unclear = at, _unclear(data[at:end])
                return end
            values = []
        if not self._fits(values) and self._fits(bare) and self._may_be_bare(bare, bool(values)):
            values, end, sorting.has_bare_quotes = bare, line.end(), True
        if self._fits(values):
            values[-1] = b"" if self.layout.ends_empty else values[-1]
            quoted = (b'"%b"' % value.replace(b'"', b'""') for value in values)
            sorting.good.append(Run(at, self.layout.separator.join(quoted) + b"\n"))
        elif values:
            named = self.layout.width - self.layout.ends_empty
            count = len(values) - (self.layout.ends_empty and not values[-1].strip())
            cause = f"the header has {named} fields, this row {count}"
            if count == named:
                cause = "the other rows end with a separator, and this one does not"
            sorting.malformed.append((at, cause))
        else:
            advice = f"; {_ONE_LINE_EACH}" if self._fits(bare) else ""
            sorting.malformed.append((at, f"a quote is opened and never closed{advice}"))
        return end if values else line.end()

    def _readings(self, data: bytes, at: int) -> list[tuple[list[bytes], int]]:
        """The values and the end of a row under each way to escape quotes, likeliest first."""
        doubled = self._doubled.row.match(data, at)
        readings = [(self._doubled.values(doubled[0]), doubled.end())] if doubled else []
        if not doubled or b'\\"' in doubled[0]:
            escaped = self._escaped.row.match(data, at)
            if escaped and b'\\"' in escaped[0]:
                is_standard = self._standard.fullmatch(doubled[0] if doubled else b"")
                place = 1 if is_standard and not self._uses_backslashes else 0
                readings.insert(place, (self._escaped.values(escaped[0]), escaped.end()))
        return readings

    def _fits(self, values: list[bytes]) -> bool:
        layout = self.layout
        return len(values) == layout.width and not (layout.ends_empty and values[-1].strip())

    def _may_be_bare(self, fields: list[bytes], quotes_close: bool) -> bool:
        """Whether a line's quotes are plain text, given that it is no row otherwise."""
        has_lone_quote, is_unquoted_format = b'"' in fields, self.layout.separator in b"\t "
        if quotes_close:
            return has_lone_quote and is_unquoted_format
        return has_lone_quote or is_unquoted_format or not self._may_span

    def _swallows_rows(self, values: list[bytes], lines: bytes) -> bool:
        if not self._fits(values):  # a stray quote that is closed later takes no rows with it
            return any(map(self._row_like.fullmatch, lines.splitlines()[1:]))
        if self.layout.multiline or not (rows := self._rows_among(lines)):
            return False
        # Among many fields with line breaks, a few lines will look like rows by chance.
        return rows > _MOST_ROWS_BY_CHANCE or not self._quotes_with_care

    def _rows_among(self, lines: bytes) -> int:
        """How many of the lines look like rows, if several and most of them do."""
        are_rows = [bool(self._row_like.fullmatch(line)) for line in lines.splitlines() if line]
        return sum(are_rows) if sum(are_rows) > max(1, len(are_rows) / 2) else 0

    @cached_property
    def _quotes_with_care(self) -> bool:
        """Whether the first rows often double a quote, or plainly enclose a line break."""
        data, start, proofs = self.first_rows, 0, 0
        for values, end in self.leading(data):
            row, text, start = data[start:end].strip(), b"".join(values), end
            doubles, encloses = b'"' in text and b'""' in row, b"\n" in text
            proofs += self._fits(values) and (doubles or encloses) and not self._rows_among(row)
        return proofs >= _PROOFS_OF_QUOTING

    @cached_property
    def _uses_backslashes(self) -> bool:
        data, at = self.first_rows, 0
        while row := self._standard.match(data, at):
            at = row.end()
        row = self._escaped.row.match(data, at)
        return bool(row and b'\\"' in row[0])

    def _is_unfinished(self, data: bytes, at: int) -> bool:
        if not self._may_span or len(data) - at >= LONGEST_QUOTE:
            return False
        return any(each.unfinished.match(data, at) for each in (self._doubled, self._escaped))

    def _may_be_padded(self, data: bytes) -> bool:
        if self.layout.separator == b" " or not count(data, b' "'):
            return False
        return bool(re.search(rb'(?<![^%b\r\n]) +"' % self._sep, data))

    @cached_property
    def _escaped(self) -> _Grammar:
        return _grammar(self.layout.separator, self._may_span, _INSIDE_ESCAPED, rb'\\(["\\])')

    @cached_property
    def _standard(self) -> re.Pattern[bytes]:
        """A row whose quotes all enclose whole fields."""
        value = rb'(?:"%b"|[^"%b\r\n]*+)' % (_INSIDE_QUOTES, self._sep)
        return re.compile(rb"%b(?:%b%b)*+%b" % (value, self._sep, value, _END))

    @cached_property
    def _text_separator(self) -> bytes:
        """A separator that a space follows is punctuation, unless the header is written so."""
        return b"(?!)" if self.layout.is_spaced else self._sep + b"(?= )"

    @cached_property
    def _row_like(self) -> re.Pattern[bytes]:
        value = rb"(?:[^%b]++|%b)*+" % (self._sep, self._text_separator)
        return re.compile(rb"%b(?:%b%b){%d}" % (value, self._sep, value, self.layout.width - 1))

    @cached_property
    def _ignored(self) -> re.Pattern[bytes]:
        layout, sep = self.layout, self._sep
        empty = b'(?:"")?' if layout.separator == b" " else rb'[^\S\r\n%b]*+(?:"")?' % sep
        blank = rb'(?:%b%b)*+[ \t\x1a]*+(?:"")?' % (empty, sep)
        if layout.has_blank_events:
            blank = rb"(?!(?:%b%b){%d}%b%b)%b" % (empty, sep, layout.width - 1, empty, _END, blank)
        header = re.escape(layout.repeated_header)
        return re.compile(rb"(?:%b|(?:\xef\xbb\xbf)?%b)%b" % (blank, header, _END))

    @cached_property
    def _usual_rows(self) -> re.Pattern[bytes]:
        """Rows that have one reading, which is pyarrow's."""
        layout, sep, pad = self.layout, self._sep, _padding(self.layout.separator)
        # Lines with no separator between them are not rows, and \" needs a closer look.
        insides = [rb'[^"\r\n]*+(?:(?<!\\)""[^"\r\n]*+)*+']
        if self._may_span:
            plain = rb'[^"%b]*+' % sep
            insides.insert(0, rb'%b(?:(?:%b|(?<!\\)"")%b)*+' % (plain, self._text_separator, plain))
        quoted = rb'"(?:%b)(?<!\\)"(?=[%b\r\n])' % (b"|".join(insides), sep)
        value = rb'(?>(?!%b")[^%b\r\n]*+|%b%b)' % (pad, sep, pad, quoted)
        last = b"" if layout.ends_empty else value
        row = rb"(?:%b%b){%d}%b%b" % (value, sep, layout.width - 1, last, _END)
        return re.compile(rb"(?:(?!%b)%b)++" % (self._ignored.pattern, row))


def _padding(separator: bytes) -> bytes:
    return b"" if separator == b" " else b" *+"


def _unclear(lines: bytes) -> str:
    return (
        f"a quote joins {len(lines.splitlines()):,} lines that look like rows of their own; "
        f"{_ONE_LINE_EACH}, and if they are one row, multiline=True (--multiline)"
    )


def row_start(
    file: File, handle: pa.NativeFile, offset: int, layout: Layout, newline: bytes
) -> int:
    """The first start of a line, from `offset` on, that cannot be inside a quoted field."""
    closing = re.compile(rb'%b"(?:[%b\r\n]|\Z)' % (_INSIDE_QUOTES, re.escape(layout.separator)))
    while (offset := line_start(file, handle, offset, newline)) != file.size:
        if layout.multiline is False:
            break
        for size in (1 << 12, 1 << 16, LONGEST_QUOTE):
            ahead = handle.read_at(size, offset)
            quote = ahead.find(b'"')
            if quote >= 0 and _TO_LONE_QUOTE.match(ahead, quote):
                break
        if quote > 0 and ahead[quote - 1] == ord("\\"):
            offset += quote
        elif quote >= 0 and (closed := closing.match(ahead, quote)):
            offset += closed.end()
        else:
            break
    return offset
