import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raydali._sources.file_list import parse
from raydali.errors import DatasetError

paths = st.from_regex(r"[a-zé猫0-9][a-zé猫0-9 ,;'\"/_-]{0,12}\.jpg", fullmatch=True)
entries = st.lists(st.tuples(paths, st.integers(-5, 2**31 - 1)), min_size=1, max_size=5)


@given(
    entries=entries,
    separator=st.sampled_from(" \t,;"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    header=st.sampled_from([[], [("path", "label")], [("File name", "CLASS")]]),
)
def test_a_list_reads_the_same_however_it_was_saved(
    entries, separator, quoting, newline, encoding, header
):
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(
        header + entries
    )
    data = text.getvalue().replace("\n", newline).encode(encoding)
    assert list(zip(*parse(data, "list"), strict=True)) == entries


def test_a_path_may_hold_spaces_and_end_in_a_number():
    assert parse(b"my photos/day 1 7\n  b.jpg   8", "list") == (
        ["my photos/day 1", "b.jpg"],
        [7, 8],
    )


@pytest.mark.parametrize("line", ["b.jpg", "b.jpg cat", "b.jpg 1.5", "b.jpg 99999999999", "7"])
def test_a_bad_line_is_named_by_its_number(line):
    with pytest.raises(DatasetError, match=r"list\.txt, line 3, is not a path and a whole-number"):
        parse(f"a.jpg 0\n\n{line}\n".encode(), "list.txt")


def test_a_first_line_without_a_label_is_not_taken_for_a_header():
    with pytest.raises(DatasetError, match="line 1"):
        parse(b"a.jpg\nb.jpg 1\n", "list.txt")


@given(st.binary(max_size=60) | st.text('a.1 ,"\n\0').map(str.encode))
def test_any_bytes_give_usable_entries_or_a_dataset_error(data):
    with contextlib.suppress(DatasetError):
        names, labels = parse(data, "list.txt")
        assert len(names) == len(labels) > 0
        assert all(name and "\0" not in name for name in names)
