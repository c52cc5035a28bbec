"""Vectors of eight or sixteen floats for numba kernels.

They are LLVM's portable vectors, which it lowers to AVX, NEON or scalar code as the machine allows.
Arithmetic mixes vectors and scalars. Offsets count cells of a C-ordered array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
WIDE = 16  # one register with AVX-512, and simply a pair of vectors without
_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Float, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(ir.Undefined), scalar, _INDEX(0))
    return _shuffle(builder, first, first, [0] * vector.lanes)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    assert array_type.layout == "C"
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _call(builder: Any, name: str, *operands: Any) -> Any:
    vector = operands[0].type
    signature = ir.FunctionType(vector, [operand.type for operand in operands])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _sources(lanes: int) -> tuple[Any, Any]:
    @intrinsic
    def zeros(_: Any, like: Any) -> Any:
        """A vector of zeros with the dtype of the array `like`."""
        vector = Vector(like.dtype, lanes)
        return vector(like), lambda context, *_: context.get_value_type(vector)(None)

    @intrinsic
    def load(_: Any, array: Any, offset: Any) -> Any:
        vector = Vector(array.dtype, lanes)

        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            pointer = context.get_value_type(vector).as_pointer()
            address = _address(context, builder, array, *values)
            return builder.load(builder.bitcast(address, pointer), align=4)

        return vector(array, types.intp), build

    return zeros, load


zeros, load = _sources(LANES)
wide_zeros, wide_load = _sources(WIDE)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    assert vector.dtype == array.dtype

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return types.void(array, types.intp, vector), build


@intrinsic
def cell(_: Any, array: Any, offset: Any) -> Any:
    """One scalar, without numba's test for a negative index."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values))

    return array.dtype(array, types.intp), build


@intrinsic
def gather_pairs(_: Any, points: Any, column: Any, width: Any, rows: Any, offset: Any) -> Any:
    """Two adjacent float32 columns of the points `rows[offset : offset + 8]`, one load a point."""
    assert points.dtype == types.float32
    vector, pair = Vector(types.float32), ir.IntType(64)
    result = types.UniTuple(vector, 2)

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first_cell = _address(context, builder, points, *values[:2])
        first_row = _address(context, builder, rows, *values[3:])
        halves = []
        # This order lets the shuffles below stay inside 128-bit lanes.
        for members in ((0, 1, 4, 5), (2, 3, 6, 7)):
            half = ir.VectorType(pair, 4)(ir.Undefined)
            for lane, member in enumerate(members):
                row = builder.sext(builder.load(builder.gep(first_row, [_INDEX(member)])), pair)
                address = builder.gep(first_cell, [builder.mul(row, values[2])])
                both = builder.load(builder.bitcast(address, pair.as_pointer()), align=4)
                half = builder.insert_element(half, both, _INDEX(lane))
            halves.append(builder.bitcast(half, context.get_value_type(vector)))
        firsts = (0, 2, 8, 10, 4, 6, 12, 14)
        columns = [_shuffle(builder, halves[0], halves[1], [i + c for i in firsts]) for c in (0, 1)]
        return context.make_tuple(builder, result, columns)

    return result(points, types.intp, types.intp, rows, types.intp), build


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        sums = values[0]
        while half := sums.type.count // 2:
            low = _shuffle(builder, sums, sums, range(half))
            sums = builder.fadd(low, _shuffle(builder, sums, sums, range(half, 2 * half)))
        return builder.extract_element(sums, _INDEX(0))

    return vector.dtype(vector), build


def _lanewise(instruction: Callable[..., Any], result: Any = None) -> Any:
    """An operation on two operands, of which one may be a scalar."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            typed = zip(values, signature.args, strict=True)
            return instruction(builder, *(_as_vector(context, builder, *t, vector) for t in typed))

        return (result or vector)(left, right), build

    return apply


def _any_at_most(builder: Any, left: Any, right: Any) -> Any:
    lanes = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(left.type.count))
    return builder.icmp_unsigned("!=", lanes, lanes.type(0))


any_at_most = _lanewise(_any_at_most, types.boolean)
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# The second operand where the first is a number, and 0 where it is NaN.
if_known = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("ord", a, a), b, b.type(None)))
# The second operand where the first is above 0, else 0.
if_positive = _lanewise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, a.type(None)), b, b.type(None))
)


def _unary(name: str) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, values: _call(builder, name, *values)

    return apply


absolute, root = _unary("fabs"), _unary("sqrt")


def _overload_arithmetic(instruction: str, *operators: Any) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Vector) or isinstance(right, Vector) else None

    for python_operator in operators:
        overload(python_operator)(choose)


_overload_arithmetic("fadd", operator.add, operator.iadd)
_overload_arithmetic("fsub", operator.sub, operator.isub)
_overload_arithmetic("fmul", operator.mul, operator.imul)
_overload_arithmetic("fdiv", operator.truediv)
