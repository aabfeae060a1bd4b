"""Kinds of JAX primitive, by name."""

POLYNOMIALS = frozenset("erf erf_inv exp expm1 log log1p logistic pow tanh".split())
ELEMENTWISE = POLYNOMIALS.union(
    """abs acos add add_any and asin atan atan2 cbrt ceil clamp clz convert_element_type cos div eq
    erfc exp2 floor ge gt integer_pow is_finite le lgamma lt max min mul mulhi ne neg nextafter not
    or population_count rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sqrt square sub tan xor""".split()
)
COMPARISONS = frozenset("eq ge gt le lt ne".split())
REDUCTIONS = frozenset(f"reduce_{name}" for name in "sum prod max min and or xor".split())
LOOPS = frozenset({"while", "scan", "sort", "random_gamma", "cholesky", "lu", "triangular_solve"})
COSTLY = LOOPS | {"random_bits"}

COSTLY_SIZE = 500  # elements that a branch computes for each run
SMALL_STATE = 64  # elements; up to this, choosing between two states beats branching
MATRICES = frozenset({"cholesky", "dot_general", "lu", "triangular_solve"})
