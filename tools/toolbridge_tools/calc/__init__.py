"""The `calc` server: arithmetic that is exact wherever the answer is a rational number.

`parser` reads and computes an expression, with the named `functions` and the size-limited arithmetic of `numbers`.
"""

from toolbridge_tools import read_only
from toolbridge_tools.calc.numbers import display
from toolbridge_tools.calc.parser import calculate
from toolbridge_tools.tool import Tool


@read_only
async def evaluate(expression: str) -> str:
    """Calculate a math expression exactly: arithmetic, percentages, powers, roots, logarithms, trigonometry.

    Args:
        expression: For example (17 * 23 + 4) / 5 or sqrt(2) * 10^3.
    """
    # Async keeps this on one thread: mpmath's precision is shared state, and the limits keep it brief.
    return display(calculate(expression))


TOOLS = [Tool(evaluate)]
