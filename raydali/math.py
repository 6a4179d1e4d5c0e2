"""Mathematical functions of each element of nodes and constants, with DALI's names.

Operands are broadcast and promoted as for `+`. Functions of real numbers turn integers into FLOAT.
"""

from raydali._graph.node import DataNode, Operand, arithmetic

__all__ = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "ceil",
    "clamp",
    "cos",
    "cosh",
    "exp",
    "fabs",
    "floor",
    "fpow",
    "log",
    "log2",
    "log10",
    "max",
    "min",
    "pow",
    "rsqrt",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


def sqrt(input: Operand) -> DataNode:
    """The square root."""
    return arithmetic("sqrt", input)


def rsqrt(input: Operand) -> DataNode:
    """The reciprocal of the square root."""
    return arithmetic("rsqrt", input)


def cbrt(input: Operand) -> DataNode:
    """The cube root."""
    return arithmetic("cbrt", input)


def exp(input: Operand) -> DataNode:
    """The exponential function."""
    return arithmetic("exp", input)


def log(input: Operand) -> DataNode:
    """The natural logarithm."""
    return arithmetic("log", input)


def log2(input: Operand) -> DataNode:
    """The logarithm to base 2."""
    return arithmetic("log2", input)


def log10(input: Operand) -> DataNode:
    """The logarithm to base 10."""
    return arithmetic("log10", input)


def abs(input: Operand) -> DataNode:
    """The absolute value, in the input's type."""
    return arithmetic("abs", input)


def fabs(input: Operand) -> DataNode:
    """The absolute value, as a float."""
    return arithmetic("fabs", input)


def floor(input: Operand) -> DataNode:
    """Rounds down, to a float."""
    return arithmetic("floor", input)


def ceil(input: Operand) -> DataNode:
    """Rounds up, to a float."""
    return arithmetic("ceil", input)


def sin(input: Operand) -> DataNode:
    """The sine of an angle in radians."""
    return arithmetic("sin", input)


def cos(input: Operand) -> DataNode:
    """The cosine of an angle in radians."""
    return arithmetic("cos", input)


def tan(input: Operand) -> DataNode:
    """The tangent of an angle in radians."""
    return arithmetic("tan", input)


def asin(input: Operand) -> DataNode:
    """The inverse sine, in radians."""
    return arithmetic("asin", input)


def acos(input: Operand) -> DataNode:
    """The inverse cosine, in radians."""
    return arithmetic("acos", input)


def atan(input: Operand) -> DataNode:
    """The inverse tangent, in radians."""
    return arithmetic("atan", input)


def sinh(input: Operand) -> DataNode:
    """The hyperbolic sine."""
    return arithmetic("sinh", input)


def cosh(input: Operand) -> DataNode:
    """The hyperbolic cosine."""
    return arithmetic("cosh", input)


def tanh(input: Operand) -> DataNode:
    """The hyperbolic tangent."""
    return arithmetic("tanh", input)


def asinh(input: Operand) -> DataNode:
    """The inverse hyperbolic sine."""
    return arithmetic("asinh", input)


def acosh(input: Operand) -> DataNode:
    """The inverse hyperbolic cosine."""
    return arithmetic("acosh", input)


def atanh(input: Operand) -> DataNode:
    """The inverse hyperbolic tangent."""
    return arithmetic("atanh", input)


def atan2(x: Operand, y: Operand) -> DataNode:
    """The inverse tangent of `x / y`, in radians, in the quadrant that their signs choose."""
    return arithmetic("atan2", x, y)


def min(left: Operand, right: Operand) -> DataNode:
    """The smaller of the two."""
    return arithmetic("min", left, right)


def max(left: Operand, right: Operand) -> DataNode:
    """The larger of the two."""
    return arithmetic("max", left, right)


def pow(base: Operand, exponent: Operand) -> DataNode:
    """`base ** exponent`, which for integers is an integer."""
    return arithmetic("**", base, exponent)


def fpow(base: Operand, exponent: Operand) -> DataNode:
    """`base ** exponent`, as a float."""
    return arithmetic("fpow", base, exponent)


def clamp(value: Operand, lo: Operand, hi: Operand) -> DataNode:
    """`value`, kept between `lo` and `hi`."""
    return arithmetic("clamp", value, lo, hi)
