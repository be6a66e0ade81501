from benchmarks.pages import update_table


def test_a_new_row_replaces_only_its_namesake_and_each_row_keeps_its_setup(tmp_path):
    (page := tmp_path / "page.md").write_text("Before\n<!-- here -->\n<!-- end -->\nAfter\n")
    for name, figure, setup in (("b", "1", "Old."), ("c", "2", "Other."), ("a", "3", "New."), ("b", "4", "New.")):
        update_table(page, "here", setup, ("Row", "Ratio"), ["a", "b", "c"], [f"`{name}`", figure])
    assert page.read_text().splitlines() == [
        *("Before", "<!-- here -->", "| Row | Ratio | Setup |", "| --- | --- | --- |"),
        *("| `a` | 3 | 1 |", "| `b` | 4 | 1 |", "| `c` | 2 | 2 |", "", "1. New.", "2. Other."),
        *("<!-- end -->", "After"),
    ]
