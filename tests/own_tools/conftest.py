import pytest
from langchain_core.tools import tool

from agent import gated


@pytest.fixture(params=["invoke", "ainvoke"])
def mode(request):
    return request.param


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @gated
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return f"paid {amount}"

    return pay
