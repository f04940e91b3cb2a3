"""`stored/interface-N.txt` lists what release N promised. Add to them; never write one again."""

from interface import STORED, interface


def test_every_released_function_argument_flag_option_and_column_is_still_there(tmp_path):
    released = {line for file in STORED.glob("interface-*.txt") for line in file.read_text().splitlines()}
    assert len(released) > 400
    assert sorted(released - interface(tmp_path)) == []
