import pytest

from gaudit.functions.registry import all_functions
from gaudit.onnx_import import operators
from gaudit.records.errors import GauditError
from gaudit.report.functions import describe_operation, list_operations
from tools.generate_functions_page import PAGE, page


def test_the_list_names_every_function_and_operator_within_80_columns():
    listing = list_operations()
    assert {*all_functions(), *operators()} <= set(listing.split())
    assert max(map(len, listing.splitlines())) <= 80


def test_each_can_be_described():
    for name in (*all_functions(), *operators()):
        assert describe_operation(name).startswith(name)


def test_a_description_has_the_call_its_choices_and_an_example():
    description = describe_operation("gelu")
    assert description.startswith("gelu(x, approximate='none')\n")
    assert "is one of `'none'`, `'tanh'`" in " ".join(description.split())
    assert "example: gelu(" in description


@pytest.mark.parametrize(("mistake", "nearest"), [("cumprd", "cumprod"), ("Matmul", "MatMul"), ("gemm", "Gemm")])
def test_a_mistake_gets_the_nearest_name(mistake, nearest):
    with pytest.raises(GauditError) as raised:
        describe_operation(mistake)
    assert raised.value.hint == f"did you mean '{nearest}'?"


def test_the_functions_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python tools/generate_functions_page.py"
