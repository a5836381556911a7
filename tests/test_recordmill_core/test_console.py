from recordmill_core.console import echo_table


def test_a_table_aligns_wide_characters_and_shows_cells_as_they_are(capsys):
    echo_table(["name", "n"], [["東京", 1], ["[red]a", "x" * 300], ["\x1b\n", ":smile:"]])
    lines = ["  name    n", "  東京    1", "  [red]a  " + "x" * 300, "  \\x1b\\n  :smile:"]
    assert capsys.readouterr().out.splitlines() == lines
