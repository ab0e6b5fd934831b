from docs.family_table import PAGE, current_page


def test_the_table_of_families_is_current():
    assert PAGE.read_text("utf-8") == current_page(), "Run: python -m docs.family_table"
