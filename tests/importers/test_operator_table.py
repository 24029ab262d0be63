from tests.importers.operator_table import PAGE, page


def test_the_page_is_current():
    assert PAGE.read_text() == page(), "run: python -m tests.importers.operator_table"
